/* What the C test programs share. */
#ifndef SUPPORT_H
#define SUPPORT_H

#define _GNU_SOURCE
#include <err.h>
#include <inttypes.h>
#include <ratezone.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(array)[0])
#define SECOND UINT64_C(1000000000)

#define EXPECT(condition)                                                                         \
  do {                                                                                            \
    if (!(condition))                                                                             \
      errx(1, "%s:%d: %s (last error: %s)", __FILE__, __LINE__, #condition,                       \
           ratezone_last_error());                                                                \
  } while (0)

#define MUST(call) EXPECT((call) == RATEZONE_OK)

/* `call` gives `status`, and a message that holds `words`. */
#define FAILS(call, status, words) \
  EXPECT((call) == RATEZONE_ERROR_##status && strstr(ratezone_last_error(), words))

static inline bool same(const char *one, const char *other) { return strcmp(one, other) == 0; }

/* `transport` is "shared" or "socket". */
static inline ratezone_limiter *connect_by(const char *directory, const char *transport) {
  EXPECT(same(transport, "shared") || same(transport, "socket"));
  ratezone_transport wanted =
      same(transport, "shared") ? RATEZONE_TRANSPORT_SHARED : RATEZONE_TRANSPORT_SOCKET;
  ratezone_transport used;
  ratezone_limiter *limiter;
  MUST(ratezone_connect(directory, wanted, &limiter));
  MUST(ratezone_limiter_transport(limiter, &used));
  EXPECT(used == wanted);
  return limiter;
}

static inline ratezone_zone *zone_of(const ratezone_limiter *limiter, const char *name) {
  ratezone_zone *zone;
  MUST(ratezone_limiter_zone(limiter, name, &zone));
  return zone;
}

static inline ratezone_decision check(const ratezone_zone *zone, ratezone_key key) {
  ratezone_decision decision;
  MUST(ratezone_check(zone, key, 1, NULL, &decision));
  return decision;
}

/* How many of `calls` checks pass. None may be degraded. */
static inline int passes(const ratezone_zone *zone, const char *key, int calls) {
  int allowed = 0;
  while (calls-- > 0) {
    ratezone_decision decision = check(zone, ratezone_key_text(key));
    EXPECT(decision.reason != RATEZONE_REASON_DEGRADED);
    allowed += decision.allowed;
  }
  return allowed;
}

/* Prints `word`, and waits for the test to answer with a line. */
static inline void meet(const char *word) {
  puts(word);
  fflush(stdout);
  for (char byte = 0; byte != '\n' && read(STDIN_FILENO, &byte, 1) == 1;) continue;
}

static inline uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * SECOND + time.tv_nsec;
}

static inline void reap(pid_t child) {
  int status;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

#endif
