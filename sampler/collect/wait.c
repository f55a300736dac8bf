#include "sampler/collect/wait.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/time.h>

#include "sampler/proc/descriptor.h"
#include "sampler/proc/process_source.h"
#include "symbolize/runtimes/futex.h"

#ifndef SYS_clone3 // before Linux 5.3
#define SYS_clone3 435
#endif

const struct wait_kind_info wait_kinds[WAIT_KIND_COUNT] = {
	[WAIT_NONE] = { "", CLASS_OUTSIDE, "", "" },
	[WAIT_MUTEX] = { "mutex", CLASS_LOCK, "wants", "the mutex" },
	[WAIT_RWLOCK] = { "rwlock", CLASS_LOCK, "wants", "the rwlock" },
	[WAIT_STDIO_LOCK] = { "stdio-lock", CLASS_LOCK, "wants", "the stdio lock" },
	[WAIT_LOADER_LOCK] = { "loader-lock", CLASS_LOCK, "wants", "the dynamic loader's lock" },
	[WAIT_MALLOC_LOCK] = { "malloc-lock", CLASS_LOCK, "wants", "malloc's lock" },
	[WAIT_INTERNAL_LOCK] = { "internal-lock", CLASS_LOCK, "wants", "the C library's lock" },
	[WAIT_ONCE] = { "once", CLASS_LOCK, "waits for", "the one-time initialiser" },
	[WAIT_STATIC_GUARD] = { "static-guard", CLASS_LOCK, "waits for",
				"the initialiser of static" },
	[WAIT_JOIN] = { "join", CLASS_EXIT, "joins", "a thread" },
	[WAIT_CONDITION] = { "condition", CLASS_WAKE, "waits on", "the condition variable" },
	[WAIT_SEMAPHORE] = { "semaphore", CLASS_WAKE, "waits on", "the semaphore" },
	[WAIT_BARRIER] = { "barrier", CLASS_WAKE, "waits at", "the barrier" },
	[WAIT_PARK] = { "park", CLASS_WAKE, "is parked on", "a channel or the like" },
	[WAIT_GO_LOCK] = { "go-lock", CLASS_OUTSIDE, "wants", "the Go runtime's lock" },
	[WAIT_GO_IDLE] = { "go-idle", CLASS_OUTSIDE, "waits for a goroutine to run, on",
			   "the Go runtime's note" },
	[WAIT_FUTEX] = { "futex", CLASS_WAKE, "waits on", "the futex" },
	[WAIT_GIL] = { "gil", CLASS_LOCK, "wants", "the" },
	[WAIT_PYTHON_LOCK] = { "python-lock", CLASS_LOCK, "wants", "the threading.Lock" },
	[WAIT_PYTHON_RLOCK] = { "python-rlock", CLASS_LOCK, "wants", "the threading.RLock" },
	[WAIT_IMPORT_LOCK] = { "import-lock", CLASS_LOCK, "wants", "the import lock of" },
	[WAIT_PYTHON_EXIT] = { "python-exit", CLASS_WAKE, "exits, and waits for",
			       "the other threads" },
	[WAIT_QUEUE] = { "queue", CLASS_WAKE, "waits on", "the queue" },
	[WAIT_EVENT] = { "event", CLASS_WAKE, "waits for", "the event" },
	[WAIT_FUTURE] = { "future", CLASS_WAKE, "waits for", "the future" },
	[WAIT_GPU] = { "gpu", CLASS_OUTSIDE, "waits for", "a GPU signal" },
	[WAIT_GPU_SPIN] = { "gpu", CLASS_OUTSIDE, "spins on", "a GPU signal" },
	[WAIT_GPU_IDLE] = { "gpu-idle", CLASS_OUTSIDE, "idles for", "the ROCm runtime" },
	[WAIT_FILE_LOCK] = { "file-lock", CLASS_LOCK, "wants the lock on", "a file" },
	[WAIT_PIPE_READ] = { "pipe", CLASS_DATA, "reads from", "a pipe" },
	[WAIT_PIPE_WRITE] = { "pipe", CLASS_DATA, "writes to the full", "pipe" },
	[WAIT_FIFO_OPEN] = { "pipe", CLASS_OUTSIDE, "waits for the other end to open", "a FIFO" },
	[WAIT_SOCKET_READ] = { "socket", CLASS_DATA, "reads from", "a socket" },
	[WAIT_SOCKET_WRITE] = { "socket", CLASS_DATA, "writes to the full", "socket" },
	[WAIT_ACCEPT] = { "socket", CLASS_OUTSIDE, "waits for a connection on", "a socket" },
	[WAIT_CONNECT] = { "socket", CLASS_OUTSIDE, "connects", "a socket" },
	[WAIT_TERMINAL_READ] = { "terminal", CLASS_OUTSIDE, "waits for input on the terminal", "" },
	[WAIT_TERMINAL_WRITE] = { "terminal", CLASS_OUTSIDE, "waits to write to the terminal", "" },
	[WAIT_FILE] = { "file", CLASS_OUTSIDE, "waits for", "a file" },
	[WAIT_POLL] = { "poll", CLASS_OUTSIDE, "polls", "" },
	[WAIT_CHILD] = { "child", CLASS_EXIT, "waits for", "a child to exit" },
	[WAIT_VFORK] = { "vfork", CLASS_EXIT, "waits for", "its vfork child to exec or exit" },
	[WAIT_SLEEP] = { "sleep", CLASS_OUTSIDE, "sleeps", "" },
	[WAIT_SIGNAL] = { "signal", CLASS_OUTSIDE, "waits for", "a signal" },
	[WAIT_OTHER] = { "kernel", CLASS_OUTSIDE, "waits in", "the kernel" },
};

void wait_clear(struct wait *wait)
{
	free(wait->name);
	vec_fini(&wait->holders);
	*wait = (struct wait){ .timeout_ns = FOREVER, .fd = -1 };
}

struct thread *holder_thread(const struct targets *targets, const struct holder *holder)
{
	if (holder->tid)
		return targets_thread(targets, holder->tid);
	const struct process *process = targets_process(targets, holder->pid);
	return process && process->threads.len == 1 ? process->threads.at[0] : NULL;
}

// A timespec, or with unit_ns 1000 a timeval. With a clock it is a deadline on that clock.
static int64_t read_timeout(struct thread *thread, uint64_t address, int64_t unit_ns,
			    const clockid_t *clock)
{
	uint64_t parts[2];
	if (!address)
		return FOREVER;
	if (!process_read(thread->process, address, parts, sizeof(parts)))
		return 0;
	int64_t span_ns = (int64_t)MIN(parts[0], (uint64_t)1 << 32) * SECOND +
			  (int64_t)MIN(parts[1], (uint64_t)SECOND) * unit_ns;
	return clock ? MAX(span_ns - clock_ns(*clock), 0) : span_ns;
}

static int64_t milliseconds(uint64_t argument)
{
	return (int)argument < 0 ? FOREVER : (int)argument * MILLISECOND;
}

static int64_t timeout_of(struct thread *thread)
{
	const uint64_t *args = thread->call.args;
	clockid_t clock = (clockid_t)args[0];
	switch (thread->call.number) {
	case SYS_futex:
		clock = args[1] & FUTEX_CLOCK_REALTIME ||
					(args[1] & FUTEX_CMD_MASK) == FUTEX_LOCK_PI
				? CLOCK_REALTIME
				: CLOCK_MONOTONIC;
		return read_timeout(thread, args[3], 1,
				    (args[1] & FUTEX_CMD_MASK) == FUTEX_WAIT ? NULL : &clock);
	case SYS_nanosleep:
		return read_timeout(thread, args[0], 1, NULL);
	case SYS_clock_nanosleep:
		return read_timeout(thread, args[2], 1, args[1] & TIMER_ABSTIME ? &clock : NULL);
	case SYS_poll:
		return milliseconds(args[2]);
	case SYS_epoll_wait:
	case SYS_epoll_pwait:
		return milliseconds(args[3]);
	case SYS_ppoll:
	case SYS_rt_sigtimedwait:
		return read_timeout(thread, args[2], 1, NULL);
	case SYS_epoll_pwait2:
	case SYS_semtimedop:
		return read_timeout(thread, args[3], 1, NULL);
	case SYS_select:
		return read_timeout(thread, args[4], MICROSECOND, NULL);
	case SYS_pselect6:
		return read_timeout(thread, args[4], 1, NULL);
	default:
		return FOREVER;
	}
}

bool wait_use_descriptor(struct thread *thread, int fd, struct descriptor *descriptor)
{
	struct wait *wait = &thread->wait;
	if (!descriptor_identify(thread->tid, fd, descriptor))
		return false;
	wait->fd = fd;
	wait->device = descriptor->device;
	wait->inode = descriptor->inode;
	wait->is_named = descriptor->kind == DESCRIPTOR_FIFO;
	free(wait->name);
	wait->name = must_strdup(descriptor->link);
	return true;
}

static enum wait_kind on_descriptor(struct thread *thread, enum wait_kind kind)
{
	struct descriptor descriptor;
	return wait_use_descriptor(thread, (int)thread->call.args[0], &descriptor) ? kind
										   : WAIT_OTHER;
}

static enum wait_kind transfer(struct thread *thread, bool writes)
{
	struct descriptor descriptor;
	if (!wait_use_descriptor(thread, (int)thread->call.args[0], &descriptor))
		return WAIT_OTHER;
	// sendfile may be waiting for its source.
	if (thread->state == STATE_UNINTERRUPTIBLE)
		return WAIT_FILE;
	if (descriptor.kind == DESCRIPTOR_PIPE || descriptor.kind == DESCRIPTOR_FIFO)
		return writes ? WAIT_PIPE_WRITE : WAIT_PIPE_READ;
	if (descriptor.kind == DESCRIPTOR_SOCKET)
		return writes ? WAIT_SOCKET_WRITE : WAIT_SOCKET_READ;
	if (descriptor.kind == DESCRIPTOR_TERMINAL)
		return writes ? WAIT_TERMINAL_WRITE : WAIT_TERMINAL_READ;
	return WAIT_FILE;
}

static enum wait_kind on_path(struct thread *thread, uint64_t address, bool opens)
{
	char path[PATH_MAX] = "";
	process_read_some(thread->process, address, path, sizeof(path) - 1);
	thread->wait.name = *path ? must_strdup(path) : NULL;
	scoped_text channel = { 0 };
	bool is_fifo = opens && procfs_read(&channel, "%d/wchan", thread->tid) &&
		       (strstr(channel.at, "partner") || strstr(channel.at, "fifo"));
	return is_fifo ? WAIT_FIFO_OPEN : WAIT_FILE;
}

static enum wait_kind classify(struct thread *thread)
{
	const uint64_t *args = thread->call.args;
	switch (thread->call.number) {
	case SYS_futex:
		return futex_decode(thread);
	case SYS_read:
	case SYS_readv:
	case SYS_pread64:
	case SYS_recvfrom:
	case SYS_recvmsg:
	case SYS_recvmmsg:
		return transfer(thread, false);
	case SYS_write:
	case SYS_writev:
	case SYS_pwrite64:
	case SYS_sendto:
	case SYS_sendmsg:
	case SYS_sendmmsg:
	case SYS_sendfile:
		return transfer(thread, true);
	case SYS_accept:
	case SYS_accept4:
		return on_descriptor(thread, WAIT_ACCEPT);
	case SYS_connect:
		return on_descriptor(thread, WAIT_CONNECT);
	case SYS_flock:
		return on_descriptor(thread, WAIT_FILE_LOCK);
	case SYS_fcntl:
		return on_descriptor(thread,
				     (int)args[1] == F_SETLKW || (int)args[1] == F_OFD_SETLKW
					     ? WAIT_FILE_LOCK
					     : WAIT_FILE);
	case SYS_ioctl:
	case SYS_fsync:
	case SYS_fdatasync:
	case SYS_fstat:
	case SYS_getdents64:
		return on_descriptor(thread, WAIT_FILE);
	case SYS_open:
	case SYS_stat:
	case SYS_lstat:
	case SYS_access:
	case SYS_statfs:
		return on_path(thread, args[0], thread->call.number == SYS_open);
	case SYS_openat:
	case SYS_newfstatat:
	case SYS_statx:
		return on_path(thread, args[1], thread->call.number == SYS_openat);
	case SYS_poll:
	case SYS_ppoll:
		return args[1] ? WAIT_POLL : WAIT_SLEEP;
	case SYS_select:
	case SYS_pselect6:
		return (int)args[0] ? WAIT_POLL : WAIT_SLEEP;
	case SYS_epoll_wait:
	case SYS_epoll_pwait:
	case SYS_epoll_pwait2:
		return WAIT_POLL;
	case SYS_wait4:
	case SYS_waitid:
		return WAIT_CHILD;
	case SYS_vfork:
	case SYS_clone:
	case SYS_clone3:
		return thread->state == STATE_UNINTERRUPTIBLE ? WAIT_VFORK : WAIT_OTHER;
	case SYS_nanosleep:
	case SYS_clock_nanosleep:
		return WAIT_SLEEP;
	case SYS_pause:
	case SYS_rt_sigsuspend:
	case SYS_rt_sigtimedwait:
		return WAIT_SIGNAL;
	default:
		return WAIT_OTHER;
	}
}

void wait_decode(struct thread *thread)
{
	struct wait *wait = &thread->wait;
	wait_clear(wait);
	if (thread->state != STATE_SLEEPING && thread->state != STATE_UNINTERRUPTIBLE)
		return;
	wait->timeout_ns = timeout_of(thread);
	wait->kind = classify(thread);
	if (wait->kind == WAIT_OTHER && thread->call.number != NO_CALL)
		wait->name = must_strdup(call_name(thread->call.number));
}
