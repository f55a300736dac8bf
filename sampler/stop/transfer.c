#include "sampler/stop/transfer.h"

#include "sampler/proc/sockets.h"
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include "sampler/proc/descriptor.h"
#include "sampler/stop/detour.h"

// The kernel moves no more in one call.
#define MAX_TRANSFER_BYTES ((uint64_t)INT_MAX & -(uint64_t)PAGE_BYTES)

enum layout {
	LAYOUT_BUFFER,	// an address, and a size in the next argument
	LAYOUT_VECTOR,	// of buffers, and its length in the next argument
	LAYOUT_MESSAGE, // a msghdr
	LAYOUT_COUNT,	// the kernel keeps the positions
};

// Where the call would have gone on but for the stop. Anywhere else a short count is its own
// answer, and a second call could block for good.
enum subject {
	SUBJECT_ANY,
	SUBJECT_STREAM,	       // a pipe, a socket or a terminal
	SUBJECT_STREAM_SOCKET, // any other gives one datagram a call
	SUBJECT_NO_PIPE,       // a pipe is given only what fits at once
	SUBJECT_ENDLESS,       // /dev/zero and the like
};

struct shape {
	long number;
	enum layout layout;
	enum subject subject;
	int data, fd, flags; // which arguments; flags is 0 if it has none that matter
	bool receives;
};

static const struct shape shapes[] = {
	{ SYS_write, LAYOUT_BUFFER, SUBJECT_STREAM, .data = 1 },
	{ SYS_writev, LAYOUT_VECTOR, SUBJECT_STREAM, .data = 1 },
	{ SYS_pwritev2, LAYOUT_VECTOR, SUBJECT_STREAM, .data = 1 },
	{ SYS_sendto, LAYOUT_BUFFER, SUBJECT_STREAM, .data = 1, .flags = 3 },
	{ SYS_sendmsg, LAYOUT_MESSAGE, SUBJECT_STREAM, .data = 1, .flags = 2 },
	{ SYS_recvfrom, LAYOUT_BUFFER, SUBJECT_STREAM_SOCKET, .data = 1, .flags = 3,
	  .receives = true },
	{ SYS_recvmsg, LAYOUT_MESSAGE, SUBJECT_STREAM_SOCKET, .data = 1, .flags = 2,
	  .receives = true },
	{ SYS_sendfile, LAYOUT_COUNT, SUBJECT_NO_PIPE, .data = 3 },
	{ SYS_splice, LAYOUT_COUNT, SUBJECT_NO_PIPE, .data = 4, .fd = 2 },
	{ SYS_copy_file_range, LAYOUT_COUNT, SUBJECT_ANY, .data = 4 },
	{ SYS_read, LAYOUT_BUFFER, SUBJECT_ENDLESS, .data = 1 },
	{ SYS_readv, LAYOUT_VECTOR, SUBJECT_ENDLESS, .data = 1 },
	{ SYS_pread64, LAYOUT_BUFFER, SUBJECT_ENDLESS, .data = 1 },
	{ SYS_getrandom, LAYOUT_BUFFER, SUBJECT_ANY, .data = 0 },
};

// NULL unless the call asks for the whole amount.
static const struct shape *shape_of(const struct call *call)
{
	for (const struct shape *shape = shapes; shape < shapes + ARRAY_SIZE(shapes); shape++) {
		if (shape->number != call->number)
			continue;
		uint64_t flags = shape->flags ? call->args[shape->flags] : 0;
		return flags & MSG_DONTWAIT || (shape->receives && !(flags & MSG_WAITALL)) ? NULL
											   : shape;
	}
	return NULL;
}

// Whether a table of /proc/net has the inode in that column, and `type` in the fifth unless it is
// NULL.
static bool is_listed(int tid, const char *table, int column, const char *type, uint64_t inode)
{
	scoped_text text = { 0 };
	socket_table_read(&text, tid, table);
	for (char *rest = text.at, *line; (line = strsep(&rest, "\n"));) {
		bool has_type = !type;
		char *state, *word = strtok_r(line, " ", &state);
		for (int at = 1; word && at < column; at++, word = strtok_r(NULL, " ", &state))
			has_type |= at == 5 && same_string(word, type);
		if (word && strtoull(word, NULL, 10) == inode)
			return has_type;
	}
	return false;
}

// Linux 5.15 and later name a unix socket's type in its protocol. Else only the tables have it.
static bool is_stream_socket(int tid, int fd, uint64_t inode)
{
	char path[48], protocol[32] = "";
	format_array(path, "/proc/%d/fd/%d", tid, fd);
	if (getxattr(path, "system.sockprotoname", protocol, sizeof(protocol) - 1) > 0 &&
	    !same_string(protocol, "UNIX"))
		return strstr(protocol, "TCP") || strstr(protocol, "STREAM");
	return is_listed(tid, "unix", 7, "0001", inode) ||
	       (!*protocol && (is_listed(tid, "tcp", 10, NULL, inode) ||
			       is_listed(tid, "tcp6", 10, NULL, inode)));
}

// /dev/zero, /dev/full, /dev/random and /dev/urandom.
static bool is_endless_device(int tid, int fd)
{
	struct stat st;
	if (!descriptor_stat(tid, fd, &st) || !S_ISCHR(st.st_mode) || major(st.st_rdev) != 1)
		return false;
	return minor(st.st_rdev) == 5 || (minor(st.st_rdev) >= 7 && minor(st.st_rdev) <= 9);
}

static bool would_have_gone_on(int tid, int fd, enum subject subject)
{
	if (subject == SUBJECT_ANY || subject == SUBJECT_ENDLESS)
		return subject == SUBJECT_ANY || is_endless_device(tid, fd);
	struct descriptor descriptor;
	// A program that asks not to block already expects short counts.
	if (!descriptor_read(tid, fd, &descriptor) ||
	    (descriptor.nonblocking && descriptor.kind != DESCRIPTOR_FILE))
		return false;
	bool is_pipe = descriptor.kind == DESCRIPTOR_PIPE || descriptor.kind == DESCRIPTOR_FIFO;
	if (subject == SUBJECT_NO_PIPE)
		return !is_pipe;
	if (subject == SUBJECT_STREAM_SOCKET)
		return is_stream_socket(tid, fd, descriptor.inode);
	return is_pipe || descriptor.kind == DESCRIPTOR_SOCKET ||
	       descriptor.kind == DESCRIPTOR_TERMINAL || starts_with(descriptor.link, "/dev/tty");
}

// Descriptors travel with the first byte, so the rest goes without them. Anything else that is
// sent applies to every byte. And the kernel has overwritten the size of a receiver's room.
static bool can_do_without_control(const struct memory_reader *memory, const struct shape *shape,
				   const struct msghdr *message)
{
	struct cmsghdr first;
	if (!message->msg_control || shape->receives)
		return !message->msg_control;
	return !message->msg_controllen ||
	       (memory_read(memory, (uintptr_t)message->msg_control, &first, sizeof(first)) &&
		first.cmsg_level == SOL_SOCKET && first.cmsg_type == SCM_RIGHTS &&
		CMSG_ALIGN(first.cmsg_len) >= message->msg_controllen);
}

static bool can_be_split(const struct memory_reader *memory, const struct shape *shape,
			 const struct call *call)
{
	const uint32_t plain = MSG_NOSIGNAL | MSG_MORE | MSG_EOR | MSG_DONTROUTE | MSG_CONFIRM |
			       MSG_WAITALL | MSG_TRUNC | MSG_CMSG_CLOEXEC;
	struct msghdr message;
	if (shape->flags && (uint32_t)call->args[shape->flags] & ~plain)
		return false;
	return shape->layout != LAYOUT_MESSAGE ||
	       (memory_read(memory, call->args[shape->data], &message, sizeof(message)) &&
		can_do_without_control(memory, shape, &message));
}

// These count messages or events, and the kernel keeps an interrupted recvmmsg's error for the
// next call.
static bool is_batch(const struct call *call)
{
	if (call->number == SYS_io_getevents)
		return call->args[1] > 1;
	return (call->number == SYS_sendmmsg || call->number == SYS_recvmmsg) &&
	       (uint32_t)call->args[2] > 1 && !(call->args[3] & (MSG_DONTWAIT | MSG_WAITFORONE));
}

bool transfer_is_beyond_repair(const struct memory_reader *memory, const struct call *call)
{
	const struct shape *shape = shape_of(call);
	return shape ? !can_be_split(memory, shape, call) : is_batch(call);
}

// What is left to move. The program's vector is not copied, since a goroutine's or a coroutine's
// stack has no room for that: one call finishes the buffer that was cut, and a second takes the
// vector from the next buffer on.
struct rest {
	struct iovec first;
	uint64_t later_vector, later_count;
};

static bool find_rest_of_vector(const struct memory_reader *memory, uint64_t address,
				uint64_t count, uint64_t done, struct rest *rest)
{
	struct iovec pieces[UIO_MAXIOV] = { 0 };
	if (count > UIO_MAXIOV || !memory_read(memory, address, pieces, count * sizeof(*pieces)))
		return false;
	size_t at = 0;
	for (; at < count && done >= pieces[at].iov_len; at++)
		done -= pieces[at].iov_len;
	if (at == count)
		return false;
	*rest = (struct rest){ { (void *)((uintptr_t)pieces[at].iov_base + done),
				 pieces[at].iov_len - done },
			       address + (at + 1) * sizeof(*pieces),
			       count - at - 1 };
	return true;
}

// False if the call has moved all that it was asked to.
static bool find_rest(const struct detour *detour, const struct shape *shape, struct rest *rest)
{
	struct memory_reader memory = tracer_memory(detour->tid);
	const uint64_t *data = &detour->plan.call.args[shape->data];
	uint64_t done = detour->plan.done;
	struct msghdr message;
	if (done >= MAX_TRANSFER_BYTES)
		return false;
	if (shape->layout == LAYOUT_VECTOR)
		return find_rest_of_vector(&memory, data[0], (uint32_t)data[1], done, rest);
	if (shape->layout == LAYOUT_MESSAGE)
		return memory_read(&memory, data[0], &message, sizeof(message)) &&
		       find_rest_of_vector(&memory, (uintptr_t)message.msg_iov, message.msg_iovlen,
					   done, rest);
	uint64_t asked = MIN(data[shape->layout == LAYOUT_BUFFER], MAX_TRANSFER_BYTES);
	*rest = (struct rest){ .first = { (void *)(uintptr_t)(data[0] + done), asked - done } };
	return done < asked;
}

// Such a filter may allow a call only with the flags that the program gives it.
static bool has_own_seccomp_filter(int tid)
{
	scoped_text its = { 0 }, ours = { 0 };
	if (!procfs_read(&its, "%d/status", tid) || procfs_number(its.at, "Seccomp:", 10) <= 0)
		return false;
	int64_t filters = procfs_number(its.at, "Seccomp_filters:", 10);
	return filters < 0 || !procfs_read(&ours, "self/status") ||
	       filters > procfs_number(ours.at, "Seccomp_filters:", 10);
}

static enum detour_result move_rest(struct detour *detour, const struct shape *shape,
				    const struct rest *rest)
{
	struct {
		struct iovec piece;
		struct msghdr first, second;
	} scratch = { .piece = rest->first };
	_Static_assert(sizeof(scratch) <= sizeof(detour->plan.frame.scratch), "it goes there");
	uint64_t base = detour_address_of(&detour->plan, detour->plan.frame.scratch);
	struct call call = detour->plan.call;
	uint64_t *data = &call.args[shape->data], *second = detour->plan.frame.second_args;
	// The call itself raises no SIGPIPE once it has sent something.
	if (shape->flags && !shape->receives && !(call.args[shape->flags] & MSG_NOSIGNAL) &&
	    !has_own_seccomp_filter(detour->tid))
		call.args[shape->flags] |= MSG_NOSIGNAL;
	// Nor does splice wait for its pipe to fill again.
	if (call.number == SYS_splice)
		call.args[5] |= SPLICE_F_NONBLOCK;
	switch (shape->layout) {
	case LAYOUT_BUFFER:
		data[0] = (uintptr_t)rest->first.iov_base;
		data[1] = rest->first.iov_len;
		break;
	case LAYOUT_COUNT:
		data[0] = rest->first.iov_len;
		break;
	case LAYOUT_VECTOR:
		data[0] = base;
		data[1] = 1;
		second[0] = rest->later_vector;
		second[1] = rest->later_count;
		break;
	case LAYOUT_MESSAGE:
		scratch.first.msg_iov = (void *)(uintptr_t)base;
		scratch.first.msg_iovlen = 1;
		scratch.second.msg_iov = (void *)(uintptr_t)rest->later_vector;
		scratch.second.msg_iovlen = rest->later_count;
		data[0] = base + offsetof(__typeof__(scratch), first);
		second[0] = base + offsetof(__typeof__(scratch), second);
		second[1] = data[1];
		break;
	}
	memcpy(detour->plan.frame.scratch, &scratch, sizeof(scratch));
	detour_plan_continue_call(&detour->plan, call.args,
				  rest->later_count ? rest->first.iov_len : 0);
	return detour_commit(detour);
}

static enum repair judge_batch(int tid, const struct stopped_regs *stop)
{
	const struct call *call = &stop->call;
	bool has_fd = call->number != SYS_io_getevents;
	if (has_fd && !would_have_gone_on(tid, (int)call->args[0], SUBJECT_STREAM))
		return REPAIR_NONE;
	return stop->result < (uint32_t)call->args[has_fd ? 2 : 1] ? HARM_SHORT_TRANSFER
								   : HARM_NEAR_MISS;
}

// 0 if it has no file, or that has been closed.
static uint64_t inode_of(int tid, const struct shape *shape, const struct call *call)
{
	struct stat st;
	if (call->number == SYS_getrandom)
		return UINT64_MAX;
	return descriptor_stat(tid, (int)call->args[shape->fd], &st) ? st.st_ino : 0;
}

bool transfer_has_lost_its_file(int tid, const struct stopped_regs *stop)
{
	const struct shape *shape = shape_of(&stop->call);
	struct memory_reader memory = tracer_memory(tid);
	struct detour_frame frame;
	return shape &&
	       (stop->result == -EINTR || stop->result <= RESTART_UNLESS_HANDLER_FORBIDS) &&
	       detour_contains(&memory, stop->regs.value[DWARF_PC]) &&
	       memory_read(&memory, stop->regs.value[DWARF_SP], &frame, sizeof(frame)) &&
	       frame.inode != inode_of(tid, shape, &stop->call);
}

enum repair transfer_finish(int tid, const struct stopped_regs *stop)
{
	if (is_batch(&stop->call))
		return judge_batch(tid, stop);
	const struct shape *shape = shape_of(&stop->call);
	struct detour detour;
	struct rest rest;
	// Those devices give up only between blocks of 64 bytes, which spares most reads the
	// search.
	if (!shape || (shape->subject == SUBJECT_ENDLESS && shape->layout == LAYOUT_BUFFER &&
		       stop->result % 64))
		return REPAIR_NONE;
	if (!detour_begin(&detour, tid, stop) || !find_rest(&detour, shape, &rest))
		return REPAIR_NONE;
	// The call held on to its file. The rest has only the number, which a sibling may have
	// reused.
	uint64_t inode = inode_of(tid, shape, &detour.plan.call);
	if (detour.plan.frame.inode ? inode != detour.plan.frame.inode
				    : !inode && shape->subject != SUBJECT_ENDLESS)
		return HARM_SHORT_TRANSFER;
	detour.plan.frame.inode = inode;
	if (!would_have_gone_on(tid, (int)detour.plan.call.args[shape->fd], shape->subject))
		return REPAIR_NONE;
	struct memory_reader memory = tracer_memory(tid);
	if (!can_be_split(&memory, shape, &detour.plan.call))
		return HARM_SHORT_TRANSFER;
	enum detour_result result = move_rest(&detour, shape, &rest);
	return result == DETOUR_TAKEN	   ? REPAIR_FINISHED
	       : result == DETOUR_NO_STACK ? HARM_SHORT_TRANSFER
					   : HARM_REPAIR_REFUSED;
}
