#include "sampler/collect/waits.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/time.h>

#include "symbolize/runtimes/futex.h"
#include "symbolize/runtimes/runtimes.h"

enum {
	MAX_POLLED = 1 << 16,
	// Flags of io_uring_enter.
	RING_EXTENDED_ARGUMENT = 1 << 3,
	RING_REGISTERED = 1 << 4,
	RING_OTHER_TIMERS = 3 << 5,
};

// clang-format off
const struct wait_kind
	wait_ring = { "io-uring", CLASS_OUTSIDE, "waits for completions on", .noun = "an io_uring" },
	wait_poll_on_pipes = { "poll", CLASS_DATA, "polls", .noun = "" };
// Libraries' locks do not use futex2 yet, so the runtimes are not asked about these.
static const struct wait_kind
	futex2 = { "futex", CLASS_WAKE, "waits on", .noun = "the futex" },
	futex_set = { "futex", CLASS_WAKE, "waits on several futexes, the first being", .noun = "the futex" },
	patches = { "psamp", CLASS_OUTSIDE, "waits for", .noun = "psamp's patches" },
	system_semaphore = { "semaphore", CLASS_OUTSIDE, "waits on", .noun = "a semaphore" },
	queue_read = { "message-queue", CLASS_OUTSIDE, "waits for a message in", "a queue", .direction = "read" },
	queue_write = { "message-queue", CLASS_OUTSIDE, "waits for room in", "a queue", .direction = "write" };
// clang-format on

// A timespec, or with unit_ns 1000 a timeval. With a clock it is a deadline on that clock.
static int64_t read_timeout(struct thread *thread, uint64_t address, int64_t unit_ns,
			    const clockid_t *clock)
{
	uint64_t parts[2];
	if (!address)
		return FOREVER;
	if (!process_read(thread->process, address, parts, sizeof(parts)) ||
	    (clock && !thread->process->targets->system->is_this_host))
		return TIMEOUT_UNKNOWN;
	int64_t span_ns = (int64_t)MIN(parts[0], (uint64_t)1 << 32) * SECOND +
			  (int64_t)MIN(parts[1], (uint64_t)SECOND) * unit_ns;
	return clock ? MAX(span_ns - clock_ns(*clock), 0) : span_ns;
}

static int64_t milliseconds(uint64_t argument)
{
	return (int)argument < 0 ? FOREVER : (int)argument * MILLISECOND;
}

static int64_t ring_timeout(struct thread *thread)
{
	enum {
		TIMEOUT_OFFSET = 16
	};
	const uint64_t *args = thread->seen.call.args;
	uint64_t address;
	if (!(args[3] & RING_EXTENDED_ARGUMENT))
		return FOREVER;
	if (args[3] & RING_OTHER_TIMERS ||
	    !process_read(thread->process, args[4] + TIMEOUT_OFFSET, &address, sizeof(address)))
		return TIMEOUT_UNKNOWN;
	return read_timeout(thread, address, 1, NULL);
}

static int64_t timeout_of(struct thread *thread)
{
	const uint64_t *args = thread->seen.call.args;
	clockid_t clock = (clockid_t)args[0];
	switch (thread->seen.call.number) {
	case SYS_futex:
		clock = args[1] & FUTEX_CLOCK_REALTIME ||
					(args[1] & FUTEX_CMD_MASK) == FUTEX_LOCK_PI
				? CLOCK_REALTIME
				: CLOCK_MONOTONIC;
		return read_timeout(thread, args[3], 1,
				    (args[1] & FUTEX_CMD_MASK) == FUTEX_WAIT ? NULL : &clock);
	case SYS_futex_waitv:
		return read_timeout(thread, args[3], 1, &(clockid_t){ (clockid_t)args[4] });
	case SYS_futex_wait:
		return read_timeout(thread, args[4], 1, &(clockid_t){ (clockid_t)args[5] });
	case SYS_mq_timedreceive:
	case SYS_mq_timedsend:
		return read_timeout(thread, args[4], 1, &(clockid_t){ CLOCK_REALTIME });
	case SYS_io_uring_enter:
		return ring_timeout(thread);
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
	struct wait *wait = &thread->seen.wait;
	if (!thread->process->targets->system->descriptor(thread, fd, descriptor))
		return false;
	wait->fd = fd;
	wait->device = descriptor->device;
	wait->inode = descriptor->inode;
	wait->is_named = descriptor->kind == DESCRIPTOR_FIFO;
	wait_set_name(wait, descriptor->link);
	return true;
}

static const struct wait_kind *on_descriptor(struct thread *thread, const struct wait_kind *kind)
{
	struct descriptor descriptor;
	return wait_use_descriptor(thread, (int)thread->seen.call.args[0], &descriptor)
		       ? kind
		       : &wait_in_kernel;
}

bool is_users_terminal(const struct thread *thread, const struct descriptor *descriptor)
{
	if (descriptor->kind != DESCRIPTOR_TERMINAL)
		return false;
	bool is_standard = false;
	struct descriptor stream;
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		is_standard |= thread->process->targets->system->descriptor(thread, fd, &stream) &&
			       same_string(stream.link, descriptor->link);
	return is_standard || same_string(descriptor->link, "/dev/tty");
}

static const struct wait_kind *transfer(struct thread *thread, int fd, bool writes)
{
	struct descriptor descriptor;
	if (!wait_use_descriptor(thread, fd, &descriptor))
		return &wait_in_kernel;
	// sendfile may be waiting for its source.
	if (thread->seen.state == STATE_UNINTERRUPTIBLE)
		return &wait_file;
	if (descriptor.kind == DESCRIPTOR_PIPE || descriptor.kind == DESCRIPTOR_FIFO)
		return writes ? &wait_pipe_write : &wait_pipe_read;
	if (descriptor.kind == DESCRIPTOR_SOCKET)
		return writes ? &wait_socket_write : &wait_socket_read;
	if (descriptor.kind == DESCRIPTOR_UNKNOWN)
		return writes ? &wait_descriptor_write : &wait_descriptor_read;
	thread->seen.wait.on_terminal = !writes && is_users_terminal(thread, &descriptor);
	if (descriptor.kind == DESCRIPTOR_TERMINAL)
		return writes ? &wait_terminal_write : &wait_terminal_read;
	return &wait_file;
}

// Only the kernel's function says which side it waits for.
static const struct wait_kind *splice_between(struct thread *thread, int from, int to)
{
	const struct system *system = thread->process->targets->system;
	scoped_text channel = { 0 };
	if (system->kernel_side)
		system->kernel_side(thread, &channel, NULL);
	const char *name = text_string(&channel);
	if (symbol_is_among(name,
			    NAMES("pipe_wait_readable", "ipipe_prep", "splice_from_pipe_next")))
		return transfer(thread, from, false);
	if (symbol_is_among(name, NAMES("pipe_wait_writable", "opipe_prep", "wait_for_space")))
		return transfer(thread, to, true);
	struct descriptor source, sink;
	// Before Linux 5.9 one function waited for both sides of a pipe.
	if (!*name || same_string(name, "pipe_wait") ||
	    !system->descriptor(thread, from, &source) || !system->descriptor(thread, to, &sink) ||
	    source.kind == sink.kind)
		return &wait_in_kernel;
	bool is_from_pipe = source.kind == DESCRIPTOR_PIPE || source.kind == DESCRIPTOR_FIFO;
	return transfer(thread, is_from_pipe ? to : from, is_from_pipe);
}

static const struct wait_kind *on_futex2(struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	const uint64_t *args = thread->seen.call.args;
	struct {
		uint64_t value, address;
		uint32_t flags, reserved;
	} waiters[128] = { { .address = args[0], .flags = (uint32_t)args[3] } };
	bool is_vector = thread->seen.call.number == SYS_futex_waitv;
	size_t count = is_vector ? (uint32_t)args[1] : 1;
	if (is_vector &&
	    (count > ARRAY_SIZE(waiters) ||
	     !process_read(thread->process, args[0], waiters, count * sizeof(*waiters))))
		return &wait_in_kernel;
	wait->address = waiters[0].address;
	futex_name_variable(&thread->seen);
	for (size_t i = 0; i < count; i++)
		wait->shared |= !(waiters[i].flags & FUTEX_PRIVATE_FLAG);
	// Who shares the first says nothing of the others.
	wait->in_memory = count == 1 || !wait->shared;
	return count > 1 ? &futex_set : &futex2;
}

// By the id that `ipcs` shows.
static const struct wait_kind *on_system_v(struct thread *thread, const struct wait_kind *kind)
{
	char name[64];
	format_array(name, "System V %s %d", kind == &system_semaphore ? "semaphore set" : "queue",
		     (int)thread->seen.call.args[0]);
	wait_set_name(&thread->seen.wait, name);
	return kind;
}

static const struct wait_kind *on_path(struct thread *thread, uint64_t address, bool opens)
{
	char path[PATH_MAX] = "";
	process_read_some(thread->process, address, path, sizeof(path) - 1);
	wait_set_name(&thread->seen.wait, path);
	const struct system *system = thread->process->targets->system;
	scoped_text channel = { 0 };
	if (opens && system->kernel_side)
		system->kernel_side(thread, &channel, NULL);
	bool is_fifo = channel.len && (strstr(channel.at, "partner") || strstr(channel.at, "fifo"));
	return is_fifo ? &wait_fifo_open : &wait_file;
}

static const struct wait_kind *classify_rare(struct thread *thread)
{
	switch (thread->seen.call.number) {
	case SYS_futex_waitv:
	case SYS_futex_wait:
		return on_futex2(thread);
	case SYS_io_uring_enter:
		return thread->seen.call.args[3] & RING_REGISTERED
			       ? &wait_ring
			       : on_descriptor(thread, &wait_ring);
	case SYS_semop:
	case SYS_semtimedop:
		return on_system_v(thread, &system_semaphore);
	case SYS_msgrcv:
		return on_system_v(thread, &queue_read);
	case SYS_msgsnd:
		return on_system_v(thread, &queue_write);
	case SYS_mq_timedreceive:
		return on_descriptor(thread, &queue_read);
	case SYS_mq_timedsend:
		return on_descriptor(thread, &queue_write);
	default:
		return &wait_in_kernel;
	}
}

static const struct wait_kind *classify(struct thread *thread)
{
	const uint64_t *args = thread->seen.call.args;
	switch (thread->seen.call.number) {
	case SYS_futex:
		return &wait_futex;
	case SYS_read:
	case SYS_readv:
	case SYS_pread64:
	case SYS_recvfrom:
	case SYS_recvmsg:
	case SYS_recvmmsg:
		return transfer(thread, (int)args[0], false);
	case SYS_write:
	case SYS_writev:
	case SYS_pwrite64:
	case SYS_sendto:
	case SYS_sendmsg:
	case SYS_sendmmsg:
	case SYS_sendfile:
		return transfer(thread, (int)args[0], true);
	case SYS_splice:
		return splice_between(thread, (int)args[0], (int)args[2]);
	case SYS_tee:
		return splice_between(thread, (int)args[0], (int)args[1]);
	case SYS_vmsplice:
		return splice_between(thread, (int)args[0], (int)args[0]);
	case SYS_accept:
	case SYS_accept4:
		thread->seen.wait.role = ROLE_SERVER;
		return on_descriptor(thread, &wait_accept);
	case SYS_connect:
		return on_descriptor(thread, &wait_connect);
	case SYS_flock:
		return on_descriptor(thread, &wait_file_lock);
	case SYS_fcntl:
		return on_descriptor(thread,
				     (int)args[1] == F_SETLKW || (int)args[1] == F_OFD_SETLKW
					     ? &wait_file_lock
					     : &wait_file);
	case SYS_ioctl:
	case SYS_fsync:
	case SYS_fdatasync:
	case SYS_fstat:
	case SYS_getdents64:
		return on_descriptor(thread, &wait_file);
	case SYS_open:
	case SYS_stat:
	case SYS_lstat:
	case SYS_access:
	case SYS_statfs:
		return on_path(thread, args[0], thread->seen.call.number == SYS_open);
	case SYS_openat:
	case SYS_newfstatat:
	case SYS_statx:
		return on_path(thread, args[1], thread->seen.call.number == SYS_openat);
	case SYS_poll:
	case SYS_ppoll:
		return args[1] ? &wait_poll : &wait_sleep;
	case SYS_select:
	case SYS_pselect6:
		return (int)args[0] ? &wait_poll : &wait_sleep;
	case SYS_epoll_wait:
	case SYS_epoll_pwait:
	case SYS_epoll_pwait2:
		return &wait_poll;
	case SYS_wait4:
	case SYS_waitid:
		return &wait_child;
	case SYS_vfork:
	case SYS_clone:
	case SYS_clone3:
		return thread->seen.state == STATE_UNINTERRUPTIBLE ? &wait_vfork : &wait_in_kernel;
	case SYS_nanosleep:
	case SYS_clock_nanosleep:
		return &wait_sleep;
	case SYS_pause:
	case SYS_rt_sigsuspend:
	case SYS_rt_sigtimedwait:
		return &wait_signal;
	default:
		return classify_rare(thread);
	}
}

uint64_t thread_read_owner(struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	struct owner owner = thread->seen.object.reader->owner(&thread->seen);
	wait->owner = owner.tid;
	wait->owner_fate = OWNER_PRESENT;
	wait->holders.len = 0;
	// In shared memory, a thread of another pid namespace may have the same id.
	wait->certainty = thread->seen.object.is_guessed || thread->seen.object.is_interruptible ||
					  wait->shared
				  ? CERTAINTY_LIKELY
				  : CERTAINTY_PROVED;
	const struct thread *found =
		owner.tid ? process_thread_by_own_id(thread->process, owner.tid) : NULL;
	if (found)
		wait_add_holder(wait, (struct holder){ thread->process->pid, .tid = found->tid });
	return owner.token;
}

void thread_decode_wait(struct thread *thread, const struct thread_copy *copy)
{
	struct wait *wait = &thread->seen.wait;
	view_set_wait(&thread->seen, NULL);
	thread->has_signal_frame = frames_find_signal(&thread->seen) >= 0;
	if (thread->seen.state == STATE_SLEEPING && thread->seen.backtrace.program_regs.known) {
		wait->kind = &patches;
		wait->timeout_ns = TIMEOUT_UNKNOWN;
		return;
	}
	if (thread->seen.state == STATE_SLEEPING || thread->seen.state == STATE_UNINTERRUPTIBLE) {
		wait->timeout_ns = timeout_of(thread);
		wait->kind = classify(thread);
	}
	if (wait->kind == &wait_in_kernel)
		wait_set_name(wait, call_name(thread->seen.call.number));
	if (!thread->process->readable)
		return;
	runtimes_decode_wait(&thread->seen, copy);
	const struct wait_object *object = &thread->seen.object;
	struct descriptor file;
	if (object->named_after_fd &&
	    thread->process->targets->system->descriptor(thread, object->named_after_fd, &file))
		wait_set_name(wait, file.link);
	if (object->reader->owner)
		thread_read_owner(thread);
}

static bool list_poll(const struct thread *thread, struct ids *fds)
{
	size_t count = (uint32_t)thread->seen.call.args[1];
	scoped_free struct pollfd *entries =
		count > MAX_POLLED ? NULL : must_calloc(count, sizeof(*entries));
	if (!entries || !process_read(thread->process, thread->seen.call.args[0], entries,
				      count * sizeof(*entries)))
		return false;
	for (size_t i = 0; i < count; i++)
		if (entries[i].fd >= 0)
			vec_push(fds, entries[i].fd);
	return true;
}

static bool list_select(const struct thread *thread, struct ids *fds)
{
	size_t count = (uint32_t)thread->seen.call.args[0], size = howmany(count, 8);
	uint8_t any[MAX_POLLED / 8] = { 0 }, set[MAX_POLLED / 8];
	for (size_t which = 1; which <= 3; which++) {
		if (!thread->seen.call.args[which])
			continue;
		if (count > MAX_POLLED ||
		    !process_read(thread->process, thread->seen.call.args[which], set, size))
			return false;
		for (size_t i = 0; i < size; i++)
			any[i] |= set[i];
	}
	for (size_t fd = 0; fd < MIN(count, MAX_POLLED); fd++)
		if (any[fd / 8] >> fd % 8 & 1)
			vec_push(fds, (int)fd);
	return true;
}

static bool list_polled(const struct thread *thread, struct ids *fds)
{
	const struct system *system = thread->process->targets->system;
	long number = thread->seen.call.number;
	if (number == SYS_poll || number == SYS_ppoll)
		return list_poll(thread, fds);
	if (number == SYS_select || number == SYS_pselect6)
		return list_select(thread, fds);
	return system->list_epoll &&
	       system->list_epoll(thread, (int)thread->seen.call.args[0], fds);
}

static int compare_ints(const void *a, const void *b)
{
	return COMPARE(*(const int *)a, *(const int *)b);
}

bool thread_list_polled(const struct thread *thread, struct ids *fds)
{
	bool is_known = list_polled(thread, fds);
	vec_sort(fds, compare_ints);
	return is_known;
}
