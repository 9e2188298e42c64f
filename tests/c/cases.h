/* A program of cases, on the zones of zones.toml: PROGRAM DIRECTORY TRANSPORT CASE... */
#include "support.h"

static const char *directory;
static ratezone_limiter *limiter;
static ratezone_zone *api, *site, *peer;

struct test_case {
  const char *name;
  void (*run)(void);
};
#define CASE(name) {#name, name}

static int run_cases(const struct test_case *cases, size_t count, int argc, char **argv) {
  EXPECT(argc > 3);
  limiter = connect_by(directory = argv[1], argv[2]);
  api = zone_of(limiter, "api");
  site = zone_of(limiter, "site");
  peer = zone_of(limiter, "peer");
  for (char **name = argv + 3; *name; name++) {
    size_t index = 0;
    while (index < count && !same(*name, cases[index].name)) index++;
    EXPECT(index < count);
    cases[index].run();
  }
  MUST(ratezone_zone_free(api));
  MUST(ratezone_zone_free(site));
  MUST(ratezone_zone_free(peer));
  MUST(ratezone_limiter_free(limiter));
  return 0;
}

#define RUN_CASES(...)                                  \
  int main(int argc, char **argv) {                     \
    const struct test_case cases[] = {__VA_ARGS__};     \
    return run_cases(cases, COUNT(cases), argc, argv);  \
  }
