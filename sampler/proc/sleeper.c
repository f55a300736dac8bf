#include "sampler/proc/sleeper.h"

static void close_files(void *state)
{
	struct sleeper *sleeper = state;
	proc_file_close(&sleeper->stat_file);
	proc_file_close(&sleeper->io_file);
}

struct sleeper *sleeper_of(const struct thread *thread)
{
	static const struct part part = { sizeof(struct sleeper), close_files };
	return thread_part(thread, &part);
}

void sleeper_close_files(struct thread *thread)
{
	close_files(sleeper_of(thread));
}

// Since the last call. The counts of calls would not do, as our stop adds to them.
static bool has_moved_bytes(struct thread *thread)
{
	struct sleeper *sleeper = sleeper_of(thread);
	char io[256];
	if (!proc_file_read(&sleeper->io_file, thread->process->pid, thread->tid, "io", io,
			    sizeof(io)))
		return false;
	int64_t bytes = procfs_number(io, "wchar:", 10), read_bytes = procfs_bytes_read(io);
	bool changed = read_bytes != sleeper->read_bytes || bytes != sleeper->written_bytes;
	sleeper->read_bytes = read_bytes;
	sleeper->written_bytes = bytes;
	return changed;
}

bool sleeper_read_count(struct thread *thread, struct run_count *count)
{
	struct sleeper *sleeper = sleeper_of(thread);
	char text[1280];
	struct task_stat stat;
	if (!proc_file_read(&sleeper->stat_file, thread->process->pid, thread->tid, "stat", text,
			    sizeof(text)) ||
	    !task_stat_parse(text, &stat))
		return false;
	count->cpu_ns = stat.user_ns + stat.system_ns;
	bool stirred = has_moved_bytes(thread), used_cpu = count->cpu_ns != thread->count.cpu_ns;
	// On its way to our stop and back, a thread passes through these states. If it runs on
	// instead, its CPU time soon says so.
	bool is_disturbed = in_flight_of(thread)->restarting ||
			    (in_flight_of(thread)->pending && sleeper->state == 'S');
	bool in_passing = is_disturbed && strchr("tDR", stat.state);
	if (!in_passing) {
		stirred |= stat.state == 'R' || stat.state != sleeper->state ||
			   (used_cpu && !is_disturbed);
		sleeper->state = stat.state;
		in_flight_of(thread)->restarting = false;
	} else if (sleeper->state == 'R') {
		sleeper->state = 'S';
	}
	if (stirred)
		sleeper->stirred_ns = thread->process->targets->current.ns;
	count->runs = thread->count.runs + (stirred || used_cpu);
	if (thread->process->targets->current.ns >= sleeper->stale_ns)
		sighting_unsettle(thread);
	return true;
}

bool sleeper_is_unstirred(const struct thread *thread)
{
	return sleepers_are_opaque() && thread_is_blocked(thread) &&
	       sleeper_of(thread)->stirred_ns <= thread->seen_ns;
}

int64_t sleeper_confirm_after(struct thread *thread, int64_t time_ns)
{
	struct sleeper *sleeper = sleeper_of(thread);
	if (sleeper->stopped_ns <= time_ns)
		sleeper->stale_ns = MIN(sleeper->stale_ns, time_ns + SLEEPER_FRESH_NS);
	return sleeper->stopped_ns;
}

void sleepers_expire(struct targets *targets)
{
	if (!sleepers_are_opaque())
		return;
	vec_each(process, &targets->processes) {
		vec_each(thread, &(*process)->threads) {
			struct sleeper *sleeper = sleeper_of(*thread);
			sleeper->is_wanted = true;
			sleeper->stale_ns = MIN(sleeper->stale_ns,
						MAX(sleeper->stopped_ns, (*thread)->seen_ns) +
							SLEEPER_FRESH_NS);
		}
	}
}
