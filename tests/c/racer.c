/* racer DIRECTORY shared|socket ZONE KEY CALLS
 *
 * Prints "ready", waits for a line, and prints how many of CALLS checks passed.
 */
#include "support.h"

int main(int argc, char **argv) {
  EXPECT(argc == 6);
  ratezone_limiter *limiter = connect_by(argv[1], argv[2]);
  ratezone_zone *zone = zone_of(limiter, argv[3]);
  meet("ready");
  printf("%d\n", passes(zone, argv[4], atoi(argv[5])));
  MUST(ratezone_zone_free(zone));
  MUST(ratezone_limiter_free(limiter));
  return 0;
}
