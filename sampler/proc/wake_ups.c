#include "sampler/proc/wake_ups.h"

#include "diagnose/thresholds.h"
#include "sampler/collect/retrying.h"
#include "sampler/collect/spin.h"
#include "sampler/proc/threads.h"

// As last counted.
struct counts {
	int64_t time_ns; // 0 until then
	struct run_count count;
	uint64_t stops, sleeps;
	double preempted_share; // of its latest wake-ups
	bool was_runnable, was_on_disk;
	int64_t timeouts_ns[8]; // of its latest waits; 0 for one that had none
	size_t waits;
	double early_wake_ups, early_sleeps; // beyond its timers', and not yet a whole one
};

static struct counts *counts_of(const struct thread *thread)
{
	static const struct part part = { .size = sizeof(struct counts) };
	return thread_part(thread, &part);
}

bool wake_ups_are_new(const struct thread *thread)
{
	// The first count only sets the start, so for a job that may be ended it comes at once.
	if (!counts_of(thread)->time_ns && thread->tid == thread->process->pid &&
	    thread->process->targets->config->stall_ns != FOREVER)
		return true;
	return live_thread(thread)->last_ran_ns &&
	       thread->count.runs != counts_of(thread)->count.runs;
}

// A driver may poll its device in the same way, for ever. FUSE and some network file systems let
// their callers be interrupted.
static bool is_on_disk(const struct thread *thread)
{
	const struct wait *wait = &thread->seen.wait;
	if (thread->seen.call.number == SYS_ioctl || wait_class(wait) != CLASS_OUTSIDE)
		return false;
	return thread->seen.state == STATE_UNINTERRUPTIBLE ||
	       (wait->kind == &wait_file && wait->name && wait->name[0] == '/' &&
		!starts_with(wait->name, "/dev/") && !starts_with(wait->name, "/proc/"));
}

// Of a wait until a deadline only the rest is seen, so the longest is the nearest to its period.
static int64_t period_of(struct counts *counts, const struct thread *thread)
{
	int64_t timeout_ns = thread->seen.wait.timeout_ns, period_ns = 0;
	if (thread_is_blocked(thread) && !thread->seen.object.reader->is_still_wanted)
		counts->timeouts_ns[counts->waits++ % ARRAY_SIZE(counts->timeouts_ns)] =
			timeout_ns == FOREVER ? 0 : timeout_ns;
	for (size_t i = 0; i < ARRAY_SIZE(counts->timeouts_ns); i++)
		period_ns = MAX(period_ns, counts->timeouts_ns[i]);
	return period_ns;
}

// Those of its turns on a CPU that came after a sleep, and not after a preemption.
static uint64_t count_sleeps(struct counts *counts, const struct thread *thread, uint64_t wake_ups)
{
	scoped_text status = { 0 };
	if (!wake_ups || !procfs_features()->switch_counts ||
	    !procfs_read(&status, "%d/task/%d/status", thread->process->pid, thread->tid))
		return wake_ups;
	uint64_t total = (uint64_t)procfs_number(status.at, "voluntary_ctxt_switches:", 10);
	uint64_t sleeps = MIN(total - counts->sleeps, wake_ups);
	counts->sleeps = total;
	double share = (double)(wake_ups - sleeps) / (double)wake_ups;
	counts->preempted_share += (share - counts->preempted_share) / 4;
	return sleeps;
}

// A timer is a little late each time, so its thread falls behind. That may excuse one wake-up.
static uint64_t count_beyond(double expected, uint64_t seen, double *rest)
{
	*rest = MAX(*rest + (double)seen - expected, -1.0);
	uint64_t beyond = *rest > 0 ? (uint64_t)*rest : 0;
	*rest -= (double)beyond;
	return MIN(beyond, seen);
}

static bool count_early(struct counts *counts, const struct thread *thread, uint64_t sleeps,
			int64_t span_ns, struct traffic *out)
{
	int64_t period_ns = period_of(counts, thread);
	// A stop wakes a sleeper once to stop, and once to go back to sleep.
	double expected = (period_ns ? (double)span_ns / (double)period_ns : 0) +
			  2 * (double)(in_flight_of(thread)->stops - counts->stops);
	// Load takes the CPU from a thread now and then. A server on the same core takes it at each
	// request, and has answered before its client comes to wait.
	uint64_t own = counts->preempted_share > PREEMPTED_BY_SERVER ? out->wake_ups : sleeps;
	out->early_wake_ups = count_beyond(expected, own, &counts->early_wake_ups);
	return count_beyond(expected, sleeps, &counts->early_sleeps);
}

// What was read as the thread was on its way back to sleep is never read again.
static bool is_runnable_now(const struct thread *thread)
{
	struct task_stat stat;
	return task_stat_read(thread->process->pid, thread->tid, &stat) && stat.state == 'R';
}

bool wake_ups_count(const struct thread *thread, struct traffic *out)
{
	struct counts *counts = counts_of(thread);
	int64_t now = thread->process->targets->current.ns;
	int64_t span_ns = now - (counts->time_ns ?: thread->start.ns);
	bool is_runnable = thread->stat.state == 'R';
	bool only_waits = spin_since_ns(thread) || retrying_what(thread).kind;
	out->wake_ups = thread->count.runs - MIN(counts->count.runs, thread->count.runs);
	uint64_t sleeps = count_sleeps(counts, thread, out->wake_ups);
	bool ended_early = false;
	if (counts->time_ns && !only_waits) {
		ended_early = count_early(counts, thread, sleeps, span_ns, out);
		out->disk_ns = counts->was_on_disk && out->wake_ups ? span_ns : 0;
		// The kernel adds a wait for a CPU only when it is over.
		bool is_still_denied = counts->was_runnable && is_runnable && !out->wake_ups &&
				       thread->count.cpu_ns == counts->count.cpu_ns &&
				       procfs_features()->schedstat && is_runnable_now(thread);
		int64_t denied_ns = is_still_denied
					    ? span_ns
					    : thread->count.waited_ns - counts->count.waited_ns;
		out->denied_ns = denied_ns > span_ns / 2 ? denied_ns : 0;
	}
	counts->time_ns = now;
	counts->count = thread->count;
	counts->stops = in_flight_of(thread)->stops;
	counts->was_runnable = is_runnable;
	counts->was_on_disk = is_on_disk(thread);
	return ended_early;
}
