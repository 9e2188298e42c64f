/* A pre-forking HTTP server whose workers share one exact limit for each client.
 *
 *     server PORT WORKERS [CONFIG]
 *
 * It listens on 127.0.0.1 (PORT 0 picks a free one) and uses the zone `clients`: of the running
 * ratezoned, or of the file CONFIG with no daemon. SIGINT or SIGTERM ends it.
 */
#define _DEFAULT_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <inttypes.h>
#include <ratezone.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define SECOND UINT64_C(1000000000)

/* Reads up to the blank line that ends a request's head. */
static bool read_head(int client) {
  char head[8192];
  size_t length = 0;
  do {
    ssize_t got = read(client, head + length, sizeof head - 1 - length);
    if (got <= 0) return false;
    head[length += (size_t)got] = '\0';
  } while (!strstr(head, "\r\n\r\n"));
  return true;
}

static void answer(int client, const ratezone_zone *clients, ratezone_key peer) {
  ratezone_decision decision;
  if (ratezone_check(clients, peer, 1, NULL, &decision) != RATEZONE_OK) {
    warnx("%s", ratezone_last_error());
    dprintf(client, "HTTP/1.0 500 Internal Server Error\r\n\r\n");
  } else if (decision.allowed) {
    dprintf(client, "HTTP/1.0 200 OK\r\n\r\nworker %d: %" PRIu64 " of %" PRIu64 " left\n", getpid(),
            decision.remaining, decision.limit);
  } else if (decision.retry_after == RATEZONE_NEVER) {
    dprintf(client, "HTTP/1.0 403 Forbidden\r\n\r\n");
  } else {
    /* Rounded up, so that a client that obeys it passes. */
    dprintf(client, "HTTP/1.0 429 Too Many Requests\r\nRetry-After: %" PRIu64 "\r\n\r\n",
            (decision.retry_after + SECOND - 1) / SECOND);
  }
}

/* The parent's handle works in the child as it is. */
static void start_worker(int listener, const ratezone_zone *clients) {
  pid_t parent = getpid(), child = fork();
  if (child < 0) err(1, "fork");
  if (child > 0) return;
  /* A worker may be killed at any point, even inside a check: the others go on. */
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
  for (;;) {
    struct sockaddr_storage peer;
    socklen_t length = sizeof peer;
    int client = accept(listener, (struct sockaddr *)&peer, &length);
    if (client < 0) continue;
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){5, 0}, sizeof(struct timeval));
    if (read_head(client))
      answer(client, clients, ratezone_key_sockaddr((struct sockaddr *)&peer, length));
    close(client);
  }
}

static int listen_on(uint16_t port) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t length = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
      bind(listener, (struct sockaddr *)&address, length) != 0 || listen(listener, 128) != 0 ||
      getsockname(listener, (struct sockaddr *)&address, &length) != 0)
    err(1, "port %d", port);
  printf("listening on http://127.0.0.1:%d/\n", ntohs(address.sin_port));
  fflush(stdout);
  return listener;
}

static long number(const char *text, long least, long most) {
  char *end;
  long value = strtol(text, &end, 10);
  if (end == text || *end || value < least || value > most)
    errx(2, "\"%s\" is not a number from %ld to %ld", text, least, most);
  return value;
}

int main(int argc, char **argv) {
  if (argc < 3 || argc > 4) errx(2, "usage: server PORT WORKERS [CONFIG]");
  long port = number(argv[1], 0, 65535), workers = number(argv[2], 1, 256);

  ratezone_limiter *limiter;
  ratezone_zone *clients;
  ratezone_status status = argc == 4 ? ratezone_embedded(argv[3], NULL, &limiter)
                                     : ratezone_connect(NULL, RATEZONE_TRANSPORT_AUTO, &limiter);
  if (status != RATEZONE_OK || ratezone_limiter_zone(limiter, "clients", &clients) != RATEZONE_OK)
    errx(1, "%s", ratezone_last_error());

  /* For this server's own writes. The library raises none. */
  signal(SIGPIPE, SIG_IGN);
  int listener = listen_on((uint16_t)port);
  while (workers-- > 0) start_worker(listener, clients);
  while (wait(NULL) > 0) start_worker(listener, clients);
  err(1, "wait");
}
