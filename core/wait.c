#include "core/wait.h"

#include <inttypes.h>

// clang-format off
const struct wait_kind
	wait_mutex = { "mutex", CLASS_LOCK, "wants", "the mutex", .is_named_alone = true },
	wait_rwlock = { "rwlock", CLASS_LOCK, "wants", "the rwlock", .is_named_alone = true },
	wait_stdio_lock = { "stdio-lock", CLASS_LOCK, "wants", "the stdio lock", .before_name = "of " },
	wait_once = { "once", CLASS_LOCK, "waits for", .noun = "the one-time initialiser", .is_initialiser = true },
	wait_join = { "join", CLASS_EXIT, "joins", .noun = "a thread" },
	wait_launcher = { "launcher", CLASS_EXIT, "waits for", .noun = "the program's main thread" },
	wait_condition = { "condition", CLASS_WAKE, "waits on", "the condition variable", .waker = WAKER_THREAD },
	wait_semaphore = { "semaphore", CLASS_WAKE, "waits on", "the semaphore", .waker = WAKER_THREAD_OR_HANDLER },
	wait_barrier = { "barrier", CLASS_WAKE, "waits at", .noun = "the barrier" },
	wait_futex = { "futex", CLASS_WAKE, "waits on", .noun = "the futex" },
	wait_file_lock = { "file-lock", CLASS_LOCK, "wants the lock on", .noun = "a file" },
	wait_pipe_read = { "pipe", CLASS_DATA, "reads from", .noun = "a pipe", .direction = "read" },
	wait_pipe_write = { "pipe", CLASS_DATA, "writes to the full", .noun = "pipe", .direction = "write" },
	wait_fifo_open = { "pipe", CLASS_OUTSIDE, "waits for the other end to open", .noun = "a FIFO" },
	wait_socket_read = { "socket", CLASS_DATA, "reads from", .noun = "a socket", .direction = "read" },
	wait_socket_write = { "socket", CLASS_DATA, "writes to the full", .noun = "socket", .direction = "write" },
	wait_accept = { "socket", CLASS_OUTSIDE, "waits for a connection on", .noun = "a socket" },
	wait_connect = { "socket", CLASS_OUTSIDE, "connects", .noun = "a socket" },
	wait_terminal_read = { "terminal", CLASS_OUTSIDE, "waits for input on the terminal", .noun = "", .direction = "read" },
	wait_terminal_write = { "terminal", CLASS_OUTSIDE, "waits to write to the terminal", .noun = "", .direction = "write" },
	wait_file = { "file", CLASS_OUTSIDE, "waits for", .noun = "a file" },
	wait_descriptor_read = { "descriptor", CLASS_OUTSIDE, "reads from", .noun = "a descriptor", .direction = "read" },
	wait_descriptor_write = { "descriptor", CLASS_OUTSIDE, "writes to", .noun = "a descriptor", .direction = "write" },
	wait_poll = { "poll", CLASS_OUTSIDE, "polls", .noun = "" },
	wait_child = { "child", CLASS_EXIT, "waits for", .noun = "a child to exit" },
	wait_vfork = { "vfork", CLASS_EXIT, "waits for", .noun = "its vfork child to exec or exit" },
	wait_sleep = { "sleep", CLASS_OUTSIDE, "sleeps", .noun = "" },
	wait_signal = { "signal", CLASS_OUTSIDE, "waits for", .noun = "a signal" },
	wait_in_kernel = { "kernel", CLASS_OUTSIDE, "waits in", .noun = "the kernel" },
	wait_rank_call = { "rank-call", CLASS_DATA, "waits in", .noun = "" };
// clang-format on

const struct wait_kind *wait_kind_named(const char *word, int64_t class, const char *direction)
{
	static const struct wait_kind *const kinds[] = {
		&wait_mutex,	  &wait_join,	     &wait_condition,	 &wait_semaphore,
		&wait_barrier,	  &wait_futex,	     &wait_file_lock,	 &wait_pipe_read,
		&wait_pipe_write, &wait_socket_read, &wait_socket_write, &wait_poll,
		&wait_child,	  &wait_vfork,	     &wait_sleep,	 &wait_signal,
		&wait_rank_call
	};
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (same_string(kinds[i]->word, word) && kinds[i]->class == class &&
		    same_string(kinds[i]->direction, direction))
			return kinds[i];
	return NULL;
}

void wait_clear(struct wait *wait)
{
	free(wait->name);
	vec_fini(&wait->holders);
	*wait = (struct wait){ .timeout_ns = FOREVER, .fd = -1 };
}

void wait_set_name(struct wait *wait, const char *name)
{
	free(wait->name);
	wait->name = name && *name ? must_strdup(name) : NULL;
}

void wait_add_holder(struct wait *wait, struct holder holder)
{
	vec_each(known, &wait->holders)
		if (known->pid == holder.pid && known->tid == holder.tid)
			return;
	vec_push(&wait->holders, holder);
}

void wait_describe_object(const struct wait *wait, struct text *out)
{
	if (wait->kind == &wait_rank_call && wait->call) {
		rank_call_describe(wait->call, out);
		return;
	}
	static const struct wait_kind none = { .noun = "" };
	const struct wait_kind *kind = wait->kind ?: &none;
	// A file's name says enough too.
	bool with_noun = !wait->name || (wait->address && !kind->is_named_alone);
	text_add(out, with_noun ? kind->noun : "");
	if (wait->name)
		text_printf(out, "%s%s%s", with_noun ? " " : "", kind->before_name ?: "",
			    wait->name);
	else if (wait->address)
		text_printf(out, " at 0x%" PRIx64, wait->address);
}
