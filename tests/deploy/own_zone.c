// An application with a zone of its own, "own", beside the daemon's. It checks key "k" once.

#include <err.h>
#include <ratezone.h>
#include <stdio.h>

int main(void) {
  ratezone_limiter *limiter;
  ratezone_zone *own;
  if (ratezone_embedded_text("zones.own.rate = '2/year'", NULL, &limiter) != RATEZONE_OK ||
      ratezone_limiter_zone(limiter, "own", &own) != RATEZONE_OK)
    errx(2, "%s", ratezone_last_error());
  puts(ratezone_allow(own, ratezone_key_text("k"), NULL) ? "allow" : "deny");
}
