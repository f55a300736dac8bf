#include "sampler/collect/describe.h"

#include "sampler/collect/waits.h"

enum {
	MAX_LISTED = 6,
	COMMAND_COLUMNS = 60,
};

static const char *words_for(const char *link)
{
	static const char *const known[][2] = {
		{ "anon_inode:[eventfd]", "an eventfd" },
		{ "anon_inode:[timerfd]", "a timer" },
		{ "anon_inode:[signalfd]", "a signalfd" },
		{ "anon_inode:[pidfd]", "a pidfd" },
		{ "anon_inode:[io_uring]", "an io_uring" },
		{ "anon_inode:inotify", "changes to files" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (same_string(link, known[i][0]))
			return known[i][1];
	return link;
}

static void describe_descriptor(struct search *search, const struct thread *thread, int fd,
				struct endpoints *ends, struct text *out)
{
	static const char *const streams[] = { "input", "output", "error" };
	const struct system *system = thread->process->targets->system;
	struct descriptor descriptor;
	bool open = system->descriptor(thread, fd, &descriptor);
	if (open && descriptor.kind == DESCRIPTOR_SOCKET && system->endpoints)
		system->endpoints(search, thread, descriptor.inode, ends);
	if (open && descriptor.kind == DESCRIPTOR_UNKNOWN) {
		text_printf(out, "fd %d", fd);
		return;
	}
	text_printf(out, "%s (fd %d",
		    *ends->description ? ends->description
		    : open	       ? words_for(descriptor.link)
				       : "a closed descriptor",
		    fd);
	if (ends->is_listening && thread->seen.wait.kind != &wait_accept)
		text_add(out, ", listening");
	else if ((size_t)fd < ARRAY_SIZE(streams))
		text_printf(out, ", standard %s", streams[fd]);
	text_char(out, ')');
}

// The holders are told by id and name anyway, but "python3" or "sh" says little.
static void describe_other_end(const struct thread *thread, struct text *out)
{
	const struct wait *wait = &thread->seen.wait;
	const struct process *other =
		wait->holders.len == 1 && !wait->holders.at[0].tid
			? targets_process(thread->process->targets, wait->holders.at[0].pid)
			: NULL;
	if (!other || same_string(other->command, other->stat.name) ||
	    same_string(other->command, thread->process->command))
		return;
	text_add(out, wait->kind == &wait_pipe_read    ? ", fed by `"
		      : wait->kind == &wait_pipe_write ? ", read by `"
						       : ", connected to `");
	text_printable_cut(out, other->command, COMMAND_COLUMNS);
	text_char(out, '`');
}

// A poll on one socket has that socket's endpoints.
static void describe_poll(struct search *search, const struct thread *thread,
			  struct wait_detail *detail)
{
	struct text *out = &detail->description;
	scoped_vec struct ids fds = { 0 };
	bool is_known = thread_list_polled(thread, &fds);
	text_add(out, fds.len ? "" : is_known ? "an empty set" : "its descriptors");
	for (size_t i = 0; i < MIN(fds.len, MAX_LISTED); i++) {
		text_add(out, i ? ", " : "");
		describe_descriptor(search, thread, fds.at[i],
				    fds.len == 1 ? &detail->endpoints : &(struct endpoints){ 0 },
				    out);
	}
	if (fds.len > MAX_LISTED)
		text_printf(out, " and %zu more", fds.len - MAX_LISTED);
}

static void describe_particulars(struct thread *thread, struct text *out)
{
	const struct wait *wait = &thread->seen.wait;
	const struct wait_object *object = &thread->seen.object;
	if (wait->kind == &wait_rwlock)
		text_add(out, wait->to_read ? " to read" : " to write");
	if (wait->readers)
		text_printf(out, " (%u reader%s)", wait->readers, plural(wait->readers));
	if (object->call)
		text_printf(out, " (%s)", object->call);
	if (object->reader->describe)
		object->reader->describe(&thread->seen, out);
	if (wait->owner_fate != OWNER_PRESENT && wait->owner)
		text_printf(out, ", left locked by thread %d", wait->owner);
	else if (wait->owner_fate != OWNER_PRESENT && wait_class(wait) == CLASS_LOCK)
		text_add(out, ", left locked");
	if (wait->is_polled && wait->kind == &wait_file_lock) {
		text_add(out, ", and keeps trying");
	} else if (wait->timeout_ns == TIMEOUT_UNKNOWN) {
		text_add(out, wait->kind == &wait_sleep ? "for a while" : ", with a timeout");
	} else if (wait->timeout_ns != FOREVER) {
		text_add(out, wait->kind == &wait_sleep ? "for " : ", for at most ");
		// In whole units, so that threads with the same timeout are told as one.
		int64_t unit_ns = wait->timeout_ns >= 10 * SECOND   ? SECOND
				  : wait->timeout_ns >= MILLISECOND ? MILLISECOND
								    : 1;
		text_duration(out, (wait->timeout_ns + unit_ns / 2) / unit_ns * unit_ns);
	} else if (wait->kind == &wait_sleep) {
		text_add(out, "until a signal comes");
	}
	if (wait->remark)
		text_printf(out, ", %s", wait->remark);
	text_add(out, wait->is_in_handler ? ", in a signal handler" : "");
	text_add(out, wait->blocks_tasks ? ", and so blocks its event loop" : "");
}

void describe_wait(struct search *search, struct thread *thread, struct wait_detail *detail)
{
	const struct system *system = thread->process->targets->system;
	const struct wait *wait = &thread->seen.wait;
	struct text *out = &detail->description;
	text_printf(out, "%s ", wait->kind->verb);
	if (wait->kind == &wait_poll || wait->kind == &wait_poll_on_pipes)
		describe_poll(search, thread, detail);
	else if (wait->fd >= 0)
		describe_descriptor(search, thread, wait->fd, &detail->endpoints, out);
	else
		wait_describe_object(wait, out);
	if (wait->fd >= 0 && wait_class(wait) != CLASS_LOCK)
		describe_other_end(thread, out);
	describe_particulars(thread, out);

	// For these the kernel's side is always the same, and reading it would double the time of a
	// dump.
	bool is_plain =
		thread->seen.state == STATE_SLEEPING &&
		(wait->in_memory || wait->kind == &wait_sleep || wait->kind == &wait_signal);
	if (!is_plain && system->kernel_side)
		system->kernel_side(thread, &detail->channel, &detail->kernel_stack);
}

void wait_detail_fini(struct wait_detail *detail)
{
	text_fini(&detail->description);
	text_fini(&detail->channel);
	text_fini(&detail->kernel_stack);
	vec_fini(&detail->guesses);
}
