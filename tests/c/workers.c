/* Threads, forked children, and workers that give up their rights. Each case has its own key. */
#include "confinement.h"

#include <pthread.h>
#include <sys/mman.h>

enum { WORKERS = 4, CALLS = 400, LIMIT = 1000, NOBODY = 65534 };

/* Shared with children. */
static struct race {
  pthread_barrier_t start;
  const char *key;
  int allowed;
} *race;

static void prepare(const char *key, unsigned racers) {
  race = mmap(NULL, sizeof *race, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_barrierattr_t shared;
  EXPECT(race != MAP_FAILED && pthread_barrierattr_init(&shared) == 0);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  EXPECT(pthread_barrier_init(&race->start, &shared, racers) == 0);
  race->key = key;
  race->allowed = passes(site, key, 1);
}

static void *racer(void *unused) {
  pthread_barrier_wait(&race->start);
  ratezone_zone *own = zone_of(limiter, "site");
  int allowed = passes(site, race->key, CALLS / 2) + passes(own, race->key, CALLS / 2);
  __atomic_add_fetch(&race->allowed, allowed, __ATOMIC_RELAXED);
  MUST(ratezone_zone_free(own));
  return unused;
}

static void threads_pass_exactly_the_limit(void) {
  pthread_t threads[WORKERS];
  prepare("threads", WORKERS);
  for (int index = 0; index < WORKERS; index++)
    EXPECT(pthread_create(&threads[index], NULL, racer, NULL) == 0);
  for (int index = 0; index < WORKERS; index++) EXPECT(pthread_join(threads[index], NULL) == 0);
  EXPECT(race->allowed == LIMIT);
}

/* The parent races its children, which use its handles once they have run `confine`. */
static void race_children(const char *key, void (*confine)(void)) {
  ratezone_transport transport;
  MUST(ratezone_limiter_transport(limiter, &transport));
  pid_t children[WORKERS];
  prepare(key, WORKERS + 1);
  for (int index = 0; index < WORKERS; index++) {
    EXPECT((children[index] = fork()) >= 0);
    /* If one fails, the others must not wait at the barrier for ever. */
    alarm(30);
    if (children[index] > 0) continue;
    if (confine) {
      /* A child needs a connection of its own, which it must make while it still can. */
      if (transport == RATEZONE_TRANSPORT_SOCKET)
        MUST(ratezone_zone_free(zone_of(limiter, "site")));
      pthread_barrier_wait(&race->start);
      confine();
    }
    racer(NULL);
    MUST(ratezone_zone_free(site));
    MUST(ratezone_limiter_free(limiter));
    exit(0);
  }
  if (confine) pthread_barrier_wait(&race->start);
  racer(NULL);
  for (int index = 0; index < WORKERS; index++) reap(children[index]);
  EXPECT(race->allowed == LIMIT && passes(site, key, 1) == 0);
}

static void forked_children_pass_exactly_the_limit(void) { race_children("fork", NULL); }

/* Root becomes nobody. A plain user has nobody to become, so the directory is closed to it. */
static void lose_the_user(void) {
  bool changed = getuid() == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0;
  drop_capabilities();
  if (!changed) EXPECT(chmod(directory, 0) == 0);
  expect_shut_out();
}

static void children_go_on_after_setuid(void) {
  race_children("setuid", lose_the_user);
  EXPECT(chmod(directory, 0700) == 0);
}

static void children_go_on_after_chroot(void) { race_children("chroot", enter_a_jail); }

static int is_over;

static void *churn(void *unused) {
  while (!__atomic_load_n(&is_over, __ATOMIC_RELAXED)) {
    ratezone_zone *zone = zone_of(limiter, "api");
    passes(zone, "churn", 3);
    MUST(ratezone_zone_free(zone));
    sched_yield();
  }
  return unused;
}

static void a_fork_beside_a_busy_thread_leaves_nothing_held(void) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, churn, NULL) == 0);
  for (int turn = 0; turn < 50; turn++) {
    pid_t child = fork();
    if (child == 0) {
      passes(api, "churn", 1);
      _exit(passes(zone_of(limiter, "site"), "busy", 1) != 1);
    }
    reap(child);
  }
  __atomic_store_n(&is_over, 1, __ATOMIC_RELAXED);
  EXPECT(pthread_join(thread, NULL) == 0);
  EXPECT(check(site, ratezone_key_text("busy")).remaining == LIMIT - 51);
}

RUN_CASES(CASE(threads_pass_exactly_the_limit),
          CASE(forked_children_pass_exactly_the_limit),
          CASE(children_go_on_after_setuid),
          CASE(children_go_on_after_chroot),
          CASE(a_fork_beside_a_busy_thread_leaves_nothing_held))
