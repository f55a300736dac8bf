#include "diagnose/pipes.h"

// The thread that a holder stands for, if that is just one.
static const struct snapshot_thread *thread_of(const struct knot *knot, const struct holder *holder)
{
	if (holder->tid)
		return snapshot_thread(knot->snapshot, holder->tid);
	const struct snapshot_process *process = snapshot_process(knot->snapshot, holder->pid);
	return process && process->threads.len == 1 ? process->threads.at : NULL;
}

// A reader whose pipe is kept open by itself, by another reader, or by one that waits for it to
// exit.
static const struct snapshot_thread *starved_reader(const struct knot *knot)
{
	vec_each(reader, &knot->threads) {
		if ((*reader)->wait.kind != &wait_pipe_read)
			continue;
		vec_each(holder, &(*reader)->wait.holders) {
			const struct snapshot_thread *writer = thread_of(knot, holder);
			if (holder->pid == (*reader)->process->pid ||
			    (writer && (writer->wait.kind == &wait_child ||
					waits_share_object(writer, *reader))))
				return *reader;
		}
	}
	return NULL;
}

static const struct snapshot_thread *undrained_writer(const struct knot *knot)
{
	return knot_find_kind(knot, &wait_child) ? knot_find_kind(knot, &wait_pipe_write) : NULL;
}

bool blame_pipe(const struct knot *knot, struct finding *finding)
{
	static const struct cause
		leaked = { "leaked-descriptor", "never gets end-of-file from ",
			   ", because a write end was left open",
			   "close the write end in every process that does not write to it" },
		undrained = { "undrained-pipe", "has filled ",
			      ", and its parent waits for it to exit before reading",
			      "read the output first, and wait for the child afterwards" };
	const struct snapshot_thread *reader = starved_reader(knot),
				     *writer = undrained_writer(knot);
	if (reader || writer)
		finding_blame(finding, reader ?: writer, reader ? &leaked : &undrained);
	return reader || writer;
}
