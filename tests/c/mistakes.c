/* A caller's mistake gives a status and a message, writes nothing and charges nothing. */
#include "confinement.h"

#include <pthread.h>
#include <sys/un.h>

#define KEY ratezone_key_text("mistakes")

static ratezone_decision decision;
static ratezone_limiter *no_limiter;
static ratezone_zone *no_zone;

static void expect_untouched(void) {
  static const ratezone_decision zeroed;
  EXPECT(memcmp(&decision, &zeroed, sizeof decision) == 0 && !no_limiter && !no_zone);
  ratezone_decision peeked;
  MUST(ratezone_peek(api, KEY, 1, NULL, &peeked));
  EXPECT(peeked.remaining == 3);
}

/* Every call on one key fails alike. Gives the status. */
static ratezone_status every_call(const ratezone_zone *zone, ratezone_key key, uint64_t cost,
                                  const ratezone_options *options) {
  ratezone_status status = ratezone_check(zone, key, cost, options, &decision), other;
  EXPECT(ratezone_peek(zone, key, cost, options, &decision) == status);
  EXPECT(ratezone_charge(zone, key, cost, options, &decision) == status);
  EXPECT(ratezone_refund(zone, key, cost, options, &decision) == status);
  EXPECT(ratezone_wait(zone, key, cost, options, 0, &decision) == status);
  EXPECT(!ratezone_allow_with(zone, key, cost, options, &other) && other == status);
  if (cost == 1 && !options) {
    EXPECT(ratezone_reset(zone, key, &decision) == status);
    EXPECT(!ratezone_allow(zone, key, &other) && other == status);
  }
  ratezone_request requests[] = {{.zone = api, .key = KEY},
                                 {.zone = zone, .key = key, .cost = cost, .options = options}};
  EXPECT(ratezone_check_all(limiter, requests, 2, &decision) == status);
  EXPECT(ratezone_check_many(limiter, &requests[1], 1, &decision, &other) == status);
  EXPECT(other == status);
  expect_untouched();
  return status;
}

static ratezone_status every_use(ratezone_limiter *bad) {
  ratezone_request request = {.zone = api, .key = KEY};
  ratezone_transport transport;
  ratezone_status status = ratezone_limiter_zone(bad, "api", &no_zone), unused;
  EXPECT(ratezone_limiter_transport(bad, &transport) == status);
  EXPECT(ratezone_limiter_stats(bad, NULL, NULL, 0, NULL) == status);
  EXPECT(ratezone_check_all(bad, &request, 1, &decision) == status);
  EXPECT(ratezone_check_many(bad, &request, 1, &decision, &unused) == status);
  expect_untouched();
  return status;
}

static void null_is_an_error_that_names_the_argument(void) {
  ratezone_request request = {.zone = api, .key = KEY};
  ratezone_status status;
  FAILS(every_use(NULL), NULL, "limiter is NULL");
  FAILS(every_call(NULL, KEY, 1, NULL), NULL, "zone is NULL");
  FAILS(every_call(api, ratezone_key_text(NULL), 1, NULL), NULL, "key");
  FAILS(every_call(api, ratezone_key_bytes(NULL, 4), 1, NULL), NULL, "key");
  FAILS(every_call(api, ratezone_key_parts(NULL, 2), 1, NULL), NULL, "key");
  FAILS(every_call(peer, ratezone_key_ipv6(NULL), 1, NULL), NULL, "key");
  FAILS(every_call(peer, ratezone_key_sockaddr(NULL, 16), 1, NULL), NULL, "key");
  FAILS(ratezone_connect(directory, RATEZONE_TRANSPORT_AUTO, NULL), NULL, "limiter");
  FAILS(ratezone_embedded(NULL, directory, &no_limiter), NULL, "config_path");
  FAILS(ratezone_embedded_text(NULL, directory, &no_limiter), NULL, "config_text");
  FAILS(ratezone_limiter_zone(limiter, NULL, &no_zone), NULL, "name");
  FAILS(ratezone_limiter_zone(limiter, "api", NULL), NULL, "zone");
  FAILS(ratezone_limiter_transport(limiter, NULL), NULL, "transport");
  FAILS(ratezone_limiter_stats(limiter, NULL, NULL, 1, NULL), NULL, "stats");
  FAILS(ratezone_check(api, KEY, 1, NULL, NULL), NULL, "decision");
  FAILS(ratezone_charge(api, KEY, 1, NULL, NULL), NULL, "decision");
  FAILS(ratezone_check_all(limiter, NULL, 1, &decision), NULL, "requests");
  FAILS(ratezone_check_all(limiter, &request, 1, NULL), NULL, "decision");
  FAILS(ratezone_check_many(limiter, NULL, 1, &decision, &status), NULL, "requests");
  FAILS(ratezone_check_many(limiter, &request, 1, NULL, &status), NULL, "decisions");
  FAILS(ratezone_check_many(limiter, &request, 1, &decision, NULL), NULL, "statuses");
  MUST(ratezone_zone_free(NULL));
  MUST(ratezone_limiter_free(NULL));
  expect_untouched();
}

static void a_freed_handle_is_an_error_even_once_its_place_is_reused(void) {
  ratezone_limiter *closed = connect_by(directory, "shared");
  ratezone_zone *freed = zone_of(limiter, "api");
  MUST(ratezone_zone_free(freed));
  MUST(ratezone_limiter_free(closed));
  FAILS(every_call(freed, KEY, 1, NULL), BAD_HANDLE, "open the zone again");
  ratezone_zone *newer = zone_of(limiter, "api");
  FAILS(every_call(freed, KEY, 1, NULL), BAD_HANDLE, "freed");
  FAILS(every_use(closed), BAD_HANDLE, "open the limiter again");
  FAILS(ratezone_zone_free(freed), BAD_HANDLE, "freed");
  FAILS(ratezone_limiter_free(closed), BAD_HANDLE, "freed");
  MUST(ratezone_zone_free(newer));
}

static void a_handle_of_the_wrong_type_is_an_error(void) {
  void *const others[] = {limiter, &decision, (void *)1, (void *)-1, (void *)-2};
  for (size_t index = 0; index < COUNT(others); index++) {
    FAILS(every_call(others[index], KEY, 1, NULL), BAD_HANDLE, "never was a zone");
    FAILS(ratezone_zone_free(others[index]), BAD_HANDLE, "never was a zone");
  }
  FAILS(every_use((void *)api), BAD_HANDLE, "never was a limiter");
}

static void a_bad_key_is_an_error(void) {
  static char large[8193];
  struct sockaddr_un local = {.sun_family = AF_UNIX};
  struct sockaddr_in6 six = {.sin6_family = AF_INET6};
  ratezone_key parts[17], nested[] = {KEY, ratezone_key_parts(parts, 2)};
  for (size_t index = 0; index < COUNT(parts); index++) parts[index] = KEY;
  const struct {
    ratezone_key key;
    const char *words;
  } keys[] = {
      {{0}, "not a key type"},
      {{.key_type = 99}, "not a key type"},
      {ratezone_key_text(""), "empty"},
      {ratezone_key_parts(parts, 0), "empty"},
      {ratezone_key_bytes(large, sizeof large), "too long"},
      {ratezone_key_bytes(large, (size_t)-1), "too long"},
      {ratezone_key_parts(parts, 17), "17 parts"},
      {ratezone_key_parts(nested, 2), "cannot have parts"},
      {ratezone_key_sockaddr((struct sockaddr *)&local, sizeof local), "AF_INET"},
      {ratezone_key_sockaddr((struct sockaddr *)&six, 16), "too short"},
      {ratezone_key_sockaddr((struct sockaddr *)&six, 0), "too short"},
  };
  for (size_t index = 0; index < COUNT(keys); index++)
    FAILS(every_call(api, keys[index].key, 1, NULL), INVALID_KEY, keys[index].words);
  FAILS(every_call(peer, KEY, 1, NULL), INVALID_KEY, "not an IP address");
  FAILS(every_call(peer, ratezone_key_bytes("a\0b", 3), 1, NULL), INVALID_KEY, "no port");
  FAILS(every_call(peer, ratezone_key_unsigned(7), 1, NULL), INVALID_KEY, "IP address");
}

static void a_bad_argument_is_an_error(void) {
  const struct {
    ratezone_options options;
    const char *words;
  } calls[] = {
      {{.tier = "por"}, "pro"},          {{.tier = "\xff"}, "UTF-8"},
      {{.rate = "fast"}, "100/s"},       {{.capacity = 5}, "rate"},
      {{.color = 257}, "not a color"},   {{.color = RATEZONE_COLOR_RED}, "srtcm"},
      {{.reserved[10] = 1}, "zero the struct"},
  };
  for (size_t index = 0; index < COUNT(calls); index++)
    FAILS(every_call(api, KEY, 1, &calls[index].options), INVALID_ARGUMENT, calls[index].words);
  FAILS(every_call(api, KEY, (uint64_t)-1, NULL), INVALID_ARGUMENT, "cost");
  FAILS(ratezone_connect(directory, 9, &no_limiter), INVALID_ARGUMENT, "RATEZONE_TRANSPORT_AUTO");

  ratezone_request requests[17] = {{.zone = api, .key = KEY}};
  ratezone_status status;
  FAILS(ratezone_check_all(limiter, requests, 0, &decision), INVALID_ARGUMENT, "1 to 16");
  FAILS(ratezone_check_all(limiter, requests, 17, &decision), INVALID_ARGUMENT, "has 17");
  FAILS(ratezone_check_many(limiter, requests, (size_t)-1, &decision, &status), INVALID_ARGUMENT,
        "negative");
  ratezone_limiter *other = connect_by(directory, "shared");
  FAILS(ratezone_check_all(other, requests, 1, &decision), INVALID_ARGUMENT, "another limiter");
  MUST(ratezone_limiter_free(other));
  expect_untouched();
}

static void an_unknown_zone_names_the_nearest(void) {
  FAILS(ratezone_limiter_zone(limiter, "sitte", &no_zone), UNKNOWN_ZONE, "\"site\"");
  FAILS(ratezone_limiter_zone(limiter, "", &no_zone), UNKNOWN_ZONE, "zone");
  FAILS(ratezone_limiter_stats(limiter, "sitte", NULL, 0, NULL), UNKNOWN_ZONE, "\"site\"");
  expect_untouched();
}

static void a_missing_daemon_or_a_bad_config_says_what_to_do(void) {
  char absent[256];
  snprintf(absent, sizeof absent, "%s/absent", directory);
  for (ratezone_transport transport = 0; transport < 3; transport++)
    FAILS(ratezone_connect(absent, transport, &no_limiter), NO_DAEMON, "start ratezoned");
  FAILS(ratezone_embedded(absent, absent, &no_limiter), CONFIG, absent);
  FAILS(ratezone_embedded_text("zones.a.rat = \"1/s\"", absent, &no_limiter), CONFIG, "rate");
  expect_untouched();
}

static void a_closed_directory_says_who_may_open_it(void) {
  EXPECT(chmod(directory, 0) == 0);
  pid_t child = fork();
  if (child == 0) {
    drop_capabilities();
    for (ratezone_transport transport = 0; transport < 3; transport++)
      FAILS(ratezone_connect(directory, transport, &no_limiter), PERMISSION_DENIED, "its group");
    _exit(no_limiter != NULL);
  }
  int status;
  EXPECT(waitpid(child, &status, 0) == child && chmod(directory, 0700) == 0 && status == 0);
}

static void *fail_in_a_thread(void *unused) {
  EXPECT(same(ratezone_last_error(), ""));
  FAILS(ratezone_limiter_zone(NULL, "api", &no_zone), NULL, "limiter");
  return unused;
}

static void the_last_error_is_each_threads_own(void) {
  pthread_t thread;
  FAILS(ratezone_limiter_zone(limiter, "sitte", &no_zone), UNKNOWN_ZONE, "sitte");
  EXPECT(!pthread_create(&thread, NULL, fail_in_a_thread, NULL) && !pthread_join(thread, NULL));
  expect_untouched();
  EXPECT(strstr(ratezone_last_error(), "sitte"));
}

static void any_number_has_a_message_and_a_name(void) {
  EXPECT(same(ratezone_status_message(RATEZONE_ERROR_UNKNOWN_ZONE), "no zone has that name"));
  EXPECT(same(ratezone_status_message(9999), "an unknown status"));
  EXPECT(same(ratezone_outcome_name(256), "") && same(ratezone_reason_name(9999), ""));
  EXPECT(same(ratezone_color_name(RATEZONE_COLOR_NONE), ""));
}

RUN_CASES(CASE(null_is_an_error_that_names_the_argument),
          CASE(a_freed_handle_is_an_error_even_once_its_place_is_reused),
          CASE(a_handle_of_the_wrong_type_is_an_error),
          CASE(a_bad_key_is_an_error),
          CASE(a_bad_argument_is_an_error),
          CASE(an_unknown_zone_names_the_nearest),
          CASE(a_missing_daemon_or_a_bad_config_says_what_to_do),
          CASE(a_closed_directory_says_who_may_open_it),
          CASE(the_last_error_is_each_threads_own),
          CASE(any_number_has_a_message_and_a_name))
