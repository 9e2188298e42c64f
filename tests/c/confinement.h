/* Ways for a case to give up its own rights, which work for root and for a plain user. */
#include "cases.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* After this, root too is stopped by a file's mode. */
static inline void drop_capabilities(void) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct none[2] = {{0}};
  EXPECT(syscall(SYS_capset, &header, none) == 0);
}

static inline void expect_shut_out(void) {
  ratezone_limiter *again;
  EXPECT(ratezone_connect(directory, RATEZONE_TRANSPORT_AUTO, &again) != RATEZONE_OK);
}

static inline void enter_a_jail(void) {
  char jail[256];
  snprintf(jail, sizeof jail, "%s-jail", directory);
  mkdir(jail, 0700);
  EXPECT(chroot(jail) == 0 || (unshare(CLONE_NEWUSER) == 0 && chroot(jail) == 0));
  EXPECT(chdir("/") == 0);
  expect_shut_out();
}
