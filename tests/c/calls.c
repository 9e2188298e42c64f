/* What the vectors cannot say: C's own keys, structs and handles. Each case has its own keys. */
#include "cases.h"

#include <arpa/inet.h>

static uint64_t left(const ratezone_zone *zone, ratezone_key key) {
  ratezone_decision decision;
  MUST(ratezone_peek(zone, key, 1, NULL, &decision));
  return decision.remaining;
}

static void allow_tells_a_refusal_from_an_error(void) {
  ratezone_key key = ratezone_key_text("allow");
  ratezone_status status = RATEZONE_ERROR_IO;
  EXPECT(ratezone_allow(api, key, NULL));
  EXPECT(ratezone_allow_with(api, key, 2, NULL, &status) && status == RATEZONE_OK);
  status = RATEZONE_ERROR_IO;
  EXPECT(!ratezone_allow(api, key, &status) && status == RATEZONE_OK);
  EXPECT(ratezone_allow_with(api, key, 1, &(ratezone_options){.tier = "pro"}, NULL));
  EXPECT(!ratezone_allow(api, ratezone_key_text(""), &status));
  EXPECT(status == RATEZONE_ERROR_INVALID_KEY);
  EXPECT(!ratezone_allow(api, ratezone_key_text(""), NULL));
}

static void a_number_is_its_decimal_text(void) {
  EXPECT(check(api, ratezone_key_unsigned(42)).remaining == 2);
  EXPECT(check(api, ratezone_key_signed(42)).remaining == 1);
  EXPECT(check(api, ratezone_key_text("42")).remaining == 0);
  EXPECT(ratezone_allow(api, ratezone_key_signed(-1), NULL));
  EXPECT(left(api, ratezone_key_text("-1")) == 2);
  EXPECT(check(api, ratezone_key_unsigned(UINT64_MAX)).remaining == 2);
  EXPECT(left(api, ratezone_key_text("18446744073709551615")) == 2);
}

static void bytes_count_past_a_nul_and_no_further_than_their_length(void) {
  EXPECT(check(api, ratezone_key_bytes("b\0x", 3)).remaining == 2);
  EXPECT(check(api, ratezone_key_bytes("b\0y", 3)).remaining == 2);
  EXPECT(check(api, ratezone_key_bytes("b\0yz", 3)).remaining == 1);
  /* Valgrind sees any read past these. */
  for (size_t length = 1; length < 40; length++) {
    char *bytes = memset(malloc(length), 0xff, length);
    EXPECT(check(api, ratezone_key_bytes(bytes, length)).remaining == 2);
    EXPECT(check(api, ratezone_key_bytes(bytes, length)).remaining == 1);
    free(bytes);
  }
}

static void an_address_is_one_key_in_every_form(void) {
  struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = 1};
  struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = 2};
  inet_pton(AF_INET, "192.0.2.7", &four.sin_addr);
  inet_pton(AF_INET6, "::ffff:192.0.2.7", &six.sin6_addr);
  const ratezone_key forms[] = {
      ratezone_key_text("192.0.2.7"),
      ratezone_key_ipv4(four.sin_addr),
      ratezone_key_ipv6(&six.sin6_addr),
      ratezone_key_sockaddr((struct sockaddr *)&four, sizeof four),
      ratezone_key_sockaddr((struct sockaddr *)&six, sizeof six),
  };
  for (size_t index = 0; index < COUNT(forms); index++) {
    EXPECT(ratezone_allow(peer, forms[index], NULL));
    EXPECT(check(peer, forms[index]).remaining == 98 - 2 * index);
  }
  inet_pton(AF_INET6, "2001:db8::1", &six.sin6_addr);
  EXPECT(check(peer, forms[2]).remaining == 99 && check(peer, forms[4]).remaining == 98);
  EXPECT(left(peer, ratezone_key_text("2001:db8::2")) == 98);
  EXPECT(left(peer, ratezone_key_text("2001:db8:0:1::1")) == 100);
}

static void parts_do_not_run_together(void) {
  ratezone_key one[] = {ratezone_key_text("p1"), ratezone_key_unsigned(23)};
  ratezone_key alike[] = {ratezone_key_text("p1"), ratezone_key_text("23")};
  ratezone_key other[] = {ratezone_key_text("p12"), ratezone_key_unsigned(3)};
  EXPECT(ratezone_allow(api, ratezone_key_parts(one, 2), NULL));
  EXPECT(left(api, ratezone_key_parts(alike, 2)) == 2);
  EXPECT(left(api, ratezone_key_parts(other, 2)) == 3);
}

static void a_zeroed_struct_is_no_free_pass(void) {
  ratezone_options options = {0};
  ratezone_request request = {.zone = api, .key = ratezone_key_text("zeroed")};
  ratezone_decision decision;
  ratezone_status status;
  MUST(ratezone_check(api, request.key, 1, &options, &decision));
  EXPECT(decision.remaining == 2);
  MUST(ratezone_check_all(limiter, &request, 1, &decision));
  EXPECT(decision.remaining == 1);
  request.cost_may_be_zero = true;
  MUST(ratezone_check_all(limiter, &request, 1, &decision));
  MUST(ratezone_charge(api, request.key, 0, NULL, &decision));
  EXPECT(decision.remaining == 1);
  request.cost_may_be_zero = false;
  MUST(ratezone_check_many(limiter, &request, 1, &decision, &status));
  EXPECT(decision.allowed && decision.remaining == 0);
}

static void a_decision_is_written_whole(void) {
  ratezone_decision decision;
  memset(&decision, 0xff, sizeof decision);
  MUST(ratezone_check(api, ratezone_key_text("whole"), 4, NULL, &decision));
  ratezone_decision expected = {.outcome = RATEZONE_OUTCOME_DENY,
                                .reason = RATEZONE_REASON_NEVER_FITS,
                                .limit = 3,
                                .remaining = decision.remaining,
                                .retry_after = RATEZONE_NEVER,
                                .zone = decision.zone};
  EXPECT(memcmp(&decision, &expected, sizeof decision) == 0 && same(decision.zone, "api"));
}

static void check_all_takes_the_most_requests_of_the_most_parts(void) {
  ratezone_key parts[RATEZONE_MAX_REQUESTS][16];
  ratezone_request requests[RATEZONE_MAX_REQUESTS];
  for (size_t index = 0; index < COUNT(requests); index++) {
    for (size_t part = 0; part < 16; part++) parts[index][part] = ratezone_key_unsigned(index);
    ratezone_key key = ratezone_key_parts(parts[index], 16);
    requests[index] = (ratezone_request){.zone = index == 9 ? api : site, .key = key, .cost = 2};
  }
  ratezone_decision decision;
  MUST(ratezone_check_all(limiter, requests, COUNT(requests), &decision));
  EXPECT(decision.allowed && same(decision.zone, "api"));
  MUST(ratezone_check_all(limiter, requests, COUNT(requests), &decision));
  EXPECT(!decision.allowed && same(decision.zone, "api"));
  EXPECT(left(site, requests[0].key) == 998 && left(site, requests[15].key) == 998);
}

static void check_many_answers_each_request_of_a_long_batch(void) {
  enum { REQUESTS = 900 };
  static ratezone_request requests[REQUESTS];
  static ratezone_decision decisions[REQUESTS];
  ratezone_status statuses[REQUESTS], expected[REQUESTS] = {0};
  ratezone_key parts[7];
  for (size_t part = 0; part < COUNT(parts); part++) parts[part] = ratezone_key_text("many");
  for (size_t index = 0; index < REQUESTS; index++) {
    ratezone_key key = index < 450 ? parts[0] : ratezone_key_parts(parts, COUNT(parts));
    requests[index] = (ratezone_request){.zone = site, .key = key};
  }
  requests[0].zone = requests[300].zone = requests[301].zone = NULL;
  expected[0] = expected[300] = expected[301] = RATEZONE_ERROR_NULL;
  requests[302].key = requests[898].key = ratezone_key_text("");
  expected[302] = expected[898] = RATEZONE_ERROR_INVALID_KEY;

  ratezone_status last = ratezone_check_many(limiter, requests, REQUESTS, decisions, statuses);
  FAILS(last, INVALID_KEY, "empty");
  uint64_t remaining = 1000;
  for (size_t index = 0; index < REQUESTS; index++) {
    if (index == 450) remaining = 1000;
    EXPECT(statuses[index] == expected[index]);
    if (statuses[index] != RATEZONE_OK) EXPECT(decisions[index].zone == NULL);
    else EXPECT(decisions[index].remaining == --remaining && same(decisions[index].zone, "site"));
  }
  MUST(ratezone_check_many(limiter, NULL, 0, NULL, NULL));
}

static void wait_sleeps_until_the_call_passes_or_refuses_at_once(void) {
  ratezone_zone *quick = zone_of(limiter, "quick");
  ratezone_key key = ratezone_key_text("wait");
  ratezone_decision decision;
  uint64_t started = now();
  const uint64_t timeouts[] = {0, RATEZONE_FOREVER, 60 * SECOND};
  for (size_t index = 0; index < COUNT(timeouts); index++) {
    MUST(ratezone_wait(quick, key, 1, NULL, timeouts[index], &decision));
    EXPECT(decision.outcome == RATEZONE_OUTCOME_ALLOW);
  }
  EXPECT(now() - started >= 2 * SECOND / 20);
  MUST(ratezone_wait(api, key, 3, NULL, 0, &decision));
  MUST(ratezone_wait(api, key, 1, NULL, 3600 * SECOND, &decision));
  EXPECT(!decision.allowed && decision.retry_after > 3600 * SECOND);
  MUST(ratezone_wait(api, key, 4, NULL, RATEZONE_FOREVER, &decision));
  EXPECT(decision.retry_after == RATEZONE_NEVER);
  MUST(ratezone_zone_free(quick));
}

static void stats_count_checks_and_keep_to_their_array(void) {
  ratezone_zone *shadow = zone_of(limiter, "shadow");
  EXPECT(passes(shadow, "stats", 3) == 3);
  ratezone_stats stats[3] = {[2].limit = 77};
  size_t count;
  MUST(ratezone_limiter_stats(limiter, "shadow", stats, 1, NULL));
  EXPECT(same(stats->name, "shadow") && same(stats->algorithm, "token-bucket"));
  EXPECT(same(stats->rate, "1/year") && stats->dry_run && stats->limit == 1);
  EXPECT(stats->allowed == 3 && stats->would_deny == 2 && stats->denied == 0);
  EXPECT(stats->keys == 1 && stats->live_keys == 1 && stats->size == 65536);
  EXPECT(stats->rated_keys > 0 && stats->max_keys >= stats->rated_keys);
  MUST(ratezone_limiter_stats(limiter, NULL, NULL, 0, &count));
  EXPECT(count == 13);
  MUST(ratezone_limiter_stats(limiter, NULL, stats, 2, &count));
  EXPECT(count == 13 && !same(stats[0].name, stats[1].name) && stats[2].limit == 77);
  MUST(ratezone_zone_free(shadow));
}

static void clear_forgets_every_key(void) {
  ratezone_zone *log = zone_of(limiter, "log");
  uint64_t count;
  EXPECT(passes(log, "one", 10) == 9 && passes(log, "other", 1) == 1);
  MUST(ratezone_clear(log, &count));
  EXPECT(count == 2 && passes(log, "one", 10) == 9);
  MUST(ratezone_clear(log, NULL));
  MUST(ratezone_zone_free(log));
  FAILS(ratezone_clear(log, &count), BAD_HANDLE, "freed");
}

static void a_zone_outlives_its_limiter(void) {
  ratezone_limiter *second;
  EXPECT(setenv("RATEZONE_DIR", directory, 1) == 0);
  MUST(ratezone_connect(NULL, RATEZONE_TRANSPORT_AUTO, &second));
  ratezone_zone *zone = zone_of(second, "api");
  MUST(ratezone_limiter_free(second));
  EXPECT(passes(zone, "outlives", 2) == 2 && passes(api, "outlives", 2) == 1);
  MUST(ratezone_zone_free(zone));
}

static void embedded_limiters_of_one_directory_share_their_zones(void) {
  const char *config = "zones.own = { rate = \"5/year\", size = \"32k\" }";
  char *home, *path;
  EXPECT(asprintf(&home, "%s-embedded", directory) > 0 && asprintf(&path, "%s.toml", home) > 0);
  FILE *file = fopen(path, "w");
  EXPECT(file && fputs(config, file) >= 0 && fclose(file) == 0);
  ratezone_limiter *limiters[3];
  MUST(ratezone_embedded_text(config, home, &limiters[0]));
  MUST(ratezone_embedded(path, home, &limiters[1]));
  limiters[2] = connect_by(home, "shared");
  for (size_t index = 0; index < COUNT(limiters); index++) {
    ratezone_zone *own = zone_of(limiters[index], "own");
    EXPECT(passes(own, "k", 2) == (index < 2 ? 2 : 1));
    MUST(ratezone_zone_free(own));
    MUST(ratezone_limiter_free(limiters[index]));
  }
  free(home);
  free(path);
}

RUN_CASES(CASE(allow_tells_a_refusal_from_an_error),
          CASE(a_number_is_its_decimal_text),
          CASE(bytes_count_past_a_nul_and_no_further_than_their_length),
          CASE(an_address_is_one_key_in_every_form),
          CASE(parts_do_not_run_together),
          CASE(a_zeroed_struct_is_no_free_pass),
          CASE(a_decision_is_written_whole),
          CASE(check_all_takes_the_most_requests_of_the_most_parts),
          CASE(check_many_answers_each_request_of_a_long_batch),
          CASE(wait_sleeps_until_the_call_passes_or_refuses_at_once),
          CASE(stats_count_checks_and_keep_to_their_array),
          CASE(clear_forgets_every_key),
          CASE(a_zone_outlives_its_limiter),
          CASE(embedded_limiters_of_one_directory_share_their_zones))
