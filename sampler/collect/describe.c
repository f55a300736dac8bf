#include "sampler/collect/describe.h"

#include <inttypes.h>

#include "sampler/proc/descriptor.h"
#include "symbolize/runtimes/futex.h"

enum {
	MAX_LISTED = 6
};

void describe_object(const struct wait *wait, struct text *out)
{
	const char *noun = wait_kinds[wait->kind].noun;
	// A name alone says enough of a mutex or a file.
	bool with_noun = !wait->name ||
			 (wait->address && wait->kind != WAIT_MUTEX && wait->kind != WAIT_RWLOCK);
	text_add(out, with_noun ? noun : "");
	if (wait->name)
		text_printf(out, "%s%s%s", with_noun ? " " : "",
			    wait->kind == WAIT_STDIO_LOCK ? "of " : "", wait->name);
	else if (wait->address)
		text_printf(out, " at 0x%" PRIx64, wait->address);
}

static void describe_descriptor(struct thread *thread, int fd, struct socket_tables *sockets,
				struct text *out)
{
	struct descriptor descriptor;
	size_t start = out->len;
	bool open = descriptor_identify(thread->tid, fd, &descriptor);
	if (open && descriptor.kind == DESCRIPTOR_SOCKET)
		socket_describe(sockets, thread->tid, descriptor.inode, out);
	if (out->len == start)
		text_add(out, open ? descriptor.link : "a closed descriptor");
	text_printf(out, " (fd %d)", fd);
}

static int compare_ints(const void *a, const void *b)
{
	return COMPARE(*(const int *)a, *(const int *)b);
}

static void describe_poll(struct thread *thread, struct socket_tables *sockets, struct text *out)
{
	scoped_vec struct ids fds = { 0 };
	descriptor_list_polled(thread, &fds);
	vec_sort(&fds, compare_ints);
	text_add(out, fds.len ? "" : "an empty set");
	for (size_t i = 0; i < MIN(fds.len, MAX_LISTED); i++) {
		text_add(out, i ? ", " : "");
		describe_descriptor(thread, fds.at[i], sockets, out);
	}
	if (fds.len > MAX_LISTED)
		text_printf(out, " and %zu more", fds.len - MAX_LISTED);
}

static void describe_particulars(struct thread *thread, struct text *out)
{
	const struct wait *wait = &thread->wait;
	uint32_t arrived, needed;
	if (wait->kind == WAIT_RWLOCK)
		text_add(out, wait->to_read ? " to read" : " to write");
	if (wait->readers)
		text_printf(out, " (%u reader%s)", wait->readers, plural(wait->readers));
	if (wait->python.call && wait->kind != WAIT_JOIN)
		text_printf(out, " (%s)", wait->python.call);
	else if (wait->kind == WAIT_BARRIER && futex_barrier_counts(thread, &arrived, &needed))
		text_printf(out, " (%u of %u are there)", arrived, needed);
	if (wait->owner_gone && wait->owner)
		text_printf(out, ", left locked by thread %d", wait->owner);
	else if (wait->owner_gone)
		text_add(out, ", left locked");
	if (wait->timeout_ns != FOREVER) {
		text_add(out, wait->kind == WAIT_SLEEP ? "for " : ", for at most ");
		// In whole units, so that threads with the same timeout are told as one.
		int64_t unit_ns = wait->timeout_ns >= 10 * SECOND   ? SECOND
				  : wait->timeout_ns >= MILLISECOND ? MILLISECOND
								    : 1;
		text_duration(out, (wait->timeout_ns + unit_ns / 2) / unit_ns * unit_ns);
	} else if (wait->kind == WAIT_SLEEP) {
		text_add(out, "until a signal comes");
	}
}

// "[<0>] futex_wait+0x68/0x120", innermost first, becomes "futex_wait < ...".
static void read_kernel_stack(struct thread *thread, struct text *out)
{
	scoped_text raw = { 0 };
	procfs_read(&raw, "%d/task/%d/stack", thread->process->pid, thread->tid);
	for (const char *line = raw.at; line && (line = strstr(line, "] ")); line += 2)
		text_printf(out, "%s%.*s", out->len ? " < " : "", (int)strcspn(line + 2, "+\n"),
			    line + 2);
}

void describe_wait(struct thread *thread, struct socket_tables *sockets, struct wait_detail *detail)
{
	const struct wait *wait = &thread->wait;
	struct text *out = &detail->description;
	text_printf(out, "%s ", wait_kinds[wait->kind].verb);
	if (wait->kind == WAIT_POLL)
		describe_poll(thread, sockets, out);
	else if (wait->fd >= 0)
		describe_descriptor(thread, wait->fd, sockets, out);
	else
		describe_object(wait, out);
	describe_particulars(thread, out);

	// For these the kernel's side is always the same, and reading it would double the time of a
	// dump.
	if (thread->state == STATE_SLEEPING &&
	    (thread->call.number == SYS_futex || wait->kind == WAIT_SLEEP ||
	     wait->kind == WAIT_SIGNAL))
		return;
	if (procfs_read(&detail->channel, "%d/task/%d/wchan", thread->process->pid, thread->tid) &&
	    same_string(detail->channel.at, "0"))
		text_truncate(&detail->channel, 0);
	read_kernel_stack(thread, &detail->kernel_stack);
}

void wait_detail_fini(struct wait_detail *detail)
{
	text_fini(&detail->description);
	text_fini(&detail->channel);
	text_fini(&detail->kernel_stack);
}
