/* Cases in which the test stops, starts or reloads the daemon at each `meet`. */
#include "confinement.h"

#include <signal.h>

static void a_socket_client_degrades_and_recovers(void) {
  /* Whatever was inherited, a SIGPIPE must kill. */
  signal(SIGPIPE, SIG_DFL);
  ratezone_zone *strict = zone_of(limiter, "strict"), *unused;
  EXPECT(passes(api, "k", 1) == 1 && passes(strict, "k", 1) == 1);
  meet("kill");
  for (int turn = 0; turn < 3; turn++) {
    ratezone_decision open = check(api, ratezone_key_text("k"));
    ratezone_decision closed = check(strict, ratezone_key_text("k"));
    EXPECT(open.allowed && open.reason == RATEZONE_REASON_DEGRADED);
    EXPECT(!closed.allowed && closed.reason == RATEZONE_REASON_DEGRADED);
  }
  ratezone_status status;
  EXPECT(!ratezone_allow(api, ratezone_key_text(""), &status));
  EXPECT(status == RATEZONE_ERROR_INVALID_KEY);
  FAILS(ratezone_limiter_zone(limiter, "log", &unused), NO_DAEMON, "start ratezoned");
  meet("start");
  EXPECT(passes(api, "k", 5) == 2);
  MUST(ratezone_zone_free(strict));
}

static void a_shared_client_needs_no_daemon(void) {
  EXPECT(passes(api, "k", 1) == 1);
  meet("kill");
  EXPECT(passes(api, "k", 1) == 1);
  meet("start");
  EXPECT(passes(api, "k", 5) == 1);
}

/* The test raises the limit of `api` from 3 to 4. */
static void a_jailed_worker_follows_a_change(void) {
  enter_a_jail();
  EXPECT(passes(api, "k", 5) == 3);
  meet("change");
  EXPECT(passes(api, "k", 5) == 1);
}

RUN_CASES(CASE(a_socket_client_degrades_and_recovers),
          CASE(a_shared_client_needs_no_daemon),
          CASE(a_jailed_worker_follows_a_change))
