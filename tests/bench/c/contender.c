/* The C contender of `run`: contender CONFIG DIRECTORY KEYS_FILE FORM
 *
 * The file has a key a line, whose FORM is text, ipv4, integer, or pair, with a tab between its
 * parts. For each line "CALL ZONE FIRST KEYS CALLS" of its input, this goes round that range of the
 * keys, and prints the nanoseconds taken and the calls allowed.
 */
#define _DEFAULT_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <ratezone.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static struct text {
  const char *bytes;
  size_t length;
} *texts, *seconds;
static struct in_addr *addresses;
static uint64_t *integers;
static ratezone_gate *gate;

static inline void must(ratezone_status status) {
  if (status != RATEZONE_OK) errx(1, "%s", ratezone_last_error());
}

/* An error gives false, and `run` refuses a round in which any call did. */
static inline bool allow(const ratezone_zone *zone, ratezone_key key) {
  return ratezone_allow(zone, key, NULL);
}

static inline bool check(const ratezone_zone *zone, ratezone_key key) {
  ratezone_decision decision;
  must(ratezone_check(zone, key, 1, NULL, &decision));
  return decision.allowed;
}

static inline bool login(const ratezone_zone *zone, ratezone_key key) {
  struct in_addr client = {htonl(10u << 24)};
  ratezone_login login = {.account = key, .address = ratezone_key_ipv4(client)};
  ratezone_decision tried, done;
  must(ratezone_attempt(zone, &login, &tried));
  must(ratezone_success(zone, &login, &done));
  return tried.allowed;
}

static inline bool reserve(const ratezone_zone *zone, ratezone_key key) {
  ratezone_hold *hold;
  ratezone_decision taken, settled;
  must(ratezone_reserve(zone, key, 10, NULL, &hold, &taken));
  must(ratezone_hold_settle(hold, 7, &settled));
  must(ratezone_hold_free(hold));
  return taken.allowed;
}

static inline bool acquire(const ratezone_zone *zone, ratezone_key key) {
  ratezone_hold *hold;
  ratezone_decision taken;
  must(ratezone_acquire(zone, key, NULL, &hold, &taken));
  must(ratezone_hold_free(hold));
  return taken.allowed;
}

#define TEXT(literal) {literal, sizeof literal - 1}

/* The rules name the zone. */
static inline bool http(const ratezone_zone *zone, ratezone_key key) {
  (void)zone;
  static const ratezone_header headers[] = {{TEXT("Host"), TEXT("example.com")},
                                            {TEXT("User-Agent"), TEXT("curl/8")},
                                            {TEXT("Accept"), TEXT("*/*")}};
  ratezone_http_request request = {.method = TEXT("GET"), .target = TEXT("/api/items?page=2"),
                                   .peer = key, .headers = headers, .header_count = 3};
  ratezone_verdict *verdict;
  ratezone_answer answer;
  ratezone_response response;
  must(ratezone_gate_check(gate, &request, &verdict, &answer));
  must(ratezone_verdict_headers(verdict, 200, &response));
  must(ratezone_verdict_free(verdict));
  return answer.allowed && response.header_count == 2;
}

#define SPIN(name, call, key)                                                                \
  static size_t name(const ratezone_zone *zone, size_t first, size_t keys, size_t calls) {   \
    size_t allowed = 0;                                                                      \
    for (size_t turns = calls / keys; turns > 0; turns--)                                    \
      for (size_t index = first; index < first + keys; index++) allowed += call(zone, key);  \
    return allowed;                                                                          \
  }

#define KEY_IN(array) ratezone_key_bytes(array[index].bytes, array[index].length)
#define PAIR ratezone_key_parts((ratezone_key[]){KEY_IN(texts), KEY_IN(seconds)}, 2)

SPIN(allow_text, allow, KEY_IN(texts))
SPIN(check_text, check, KEY_IN(texts))
SPIN(allow_ipv4, allow, ratezone_key_ipv4(addresses[index]))
SPIN(check_ipv4, check, ratezone_key_ipv4(addresses[index]))
SPIN(allow_integer, allow, ratezone_key_unsigned(integers[index]))
SPIN(check_integer, check, ratezone_key_unsigned(integers[index]))
SPIN(allow_pair, allow, PAIR)
SPIN(check_pair, check, PAIR)
SPIN(login_text, login, KEY_IN(texts))
SPIN(reserve_text, reserve, KEY_IN(texts))
SPIN(acquire_text, acquire, KEY_IN(texts))
SPIN(http_ipv4, http, ratezone_key_ipv4(addresses[index]))

#define ROW(call, form) {#call, #form, call##_##form}

static const struct row {
  const char *call, *form;
  size_t (*spin)(const ratezone_zone *, size_t, size_t, size_t);
} ROWS[] = {ROW(allow, text),    ROW(check, text),    ROW(allow, ipv4),   ROW(check, ipv4),
            ROW(allow, integer), ROW(check, integer), ROW(allow, pair),   ROW(check, pair),
            ROW(login, text),    ROW(reserve, text),  ROW(acquire, text), ROW(http, ipv4)};

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* Each key is kept in every form that it can be read as. */
static void read_keys(const char *path) {
  char *letters = NULL;
  size_t room = 0, count = 0;
  FILE *file = fopen(path, "r");
  if (!file || getdelim(&letters, &room, 0, file) < 0) err(1, "%s", path);
  fclose(file);
  for (const char *letter = letters; *letter; letter++) count += *letter == '\n';
  texts = calloc(count, sizeof *texts);
  seconds = calloc(count, sizeof *seconds);
  addresses = calloc(count, sizeof *addresses);
  integers = calloc(count, sizeof *integers);
  if (!texts || !seconds || !addresses || !integers) err(1, "keys");
  for (size_t index = 0; index < count; index++) {
    char *rest = strsep(&letters, "\n"), *first = strsep(&rest, "\t");
    texts[index] = (struct text){first, strlen(first)};
    if (rest) seconds[index] = (struct text){rest, strlen(rest)};
    inet_pton(AF_INET, first, &addresses[index]);
    integers[index] = strtoull(first, NULL, 10);
  }
}

int main(int argc, char **argv) {
  if (argc != 5) errx(2, "usage: contender CONFIG DIRECTORY KEYS_FILE FORM");
  ratezone_limiter *limiter;
  must(ratezone_embedded(argv[1], argv[2], &limiter));
  must(ratezone_gate_new(limiter, RATEZONE_DELAYS_HOLD, &gate));
  read_keys(argv[3]);

  char call[16], name[64], *form = argv[4];
  size_t first, keys, calls;
  while (scanf("%15s %63s %zu %zu %zu", call, name, &first, &keys, &calls) == 5) {
    ratezone_zone *zone;
    must(ratezone_limiter_zone(limiter, name, &zone));
    const struct row *row = ROWS;
    while (strcmp(row->call, call) != 0 || strcmp(row->form, form) != 0)
      if (++row == ROWS + sizeof ROWS / sizeof *ROWS) errx(2, "no call %s on %s keys", call, form);
    long long started = now();
    size_t allowed = row->spin(zone, first, keys, calls);
    printf("%lld %zu\n", now() - started, allowed);
    fflush(stdout);
    must(ratezone_zone_free(zone));
  }
  return 0;
}
