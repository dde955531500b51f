/* Opens and converts a checkpoint one system call at a time.
 *
 *     stepped_convert SOURCE TARGET MAX_SHARD_BYTES FILE_SYSTEM
 *
 * Before each call it prints a line and reads a command: 's' makes the call, 'c' makes all the
 * rest, and 'k' kills the conversion. With the FILE_SYSTEM "nfs", O_TMPFILE is refused, and with
 * "fat" hard links are too. The exit status is the conversion's tw_status. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <tw.h>
#include <unistd.h>

enum { CANNOT_TRACE = 100, KILLED = 101 };

/* Makes the system call `number` fail if its third argument has all of `bits`. */
static void refuse(unsigned number, unsigned bits, unsigned error) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, bits, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
    _exit(CANNOT_TRACE);
}

static int convert(char **args) {
  if (strcmp(args[4], "local") != 0) refuse(SYS_openat, O_TMPFILE, EOPNOTSUPP);
  if (strcmp(args[4], "fat") == 0) refuse(SYS_linkat, 0, EPERM);
  if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0) return CANNOT_TRACE;
  raise(SIGSTOP);

  tw_convert_options options = {.size = sizeof options, .max_shard_bytes = atoi(args[3])};
  tw_checkpoint *checkpoint;
  tw_error err;
  if (tw_checkpoint_open(args[1], NULL, &checkpoint, &err) ||
      tw_convert(checkpoint, args[2], &options, NULL, &err)) {
    fprintf(stderr, "%s\n", err.message);
    return err.status;
  }
  return TW_OK;
}

int main(int count, char **args) {
  if (count != 5) return TW_ERR_ARGUMENT;
  const pid_t child = fork();
  if (child == 0) _exit(convert(args));

  int status, command = 's';
  /* The child stops first for its signal, and then on entering and on leaving each call. */
  for (int stop = 0; waitpid(child, &status, 0) == child && WIFSTOPPED(status); ++stop) {
    if (stop % 2 == 1) {
      puts("");
      fflush(stdout);
      command = getchar();
    }
    if (command == 's' || command == 'c') {
      ptrace(command == 's' ? PTRACE_SYSCALL : PTRACE_DETACH, child, NULL, NULL);
    } else {
      kill(child, SIGKILL);
    }
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : KILLED;
}
