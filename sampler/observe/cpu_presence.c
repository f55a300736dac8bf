#include "sampler/observe/cpu_presence.h"

#include <sched.h>

#include "sampler/proc/threads.h"

// From psamp's taking a core to the start of its tick.
#define WAKE_UP_NS (50 * MICROSECOND)
// Shorter than the least default, 700 us, and long enough for a tick.
#define SLICE_NS (500 * MICROSECOND)

// The kernel's counts at the thread's last stop.
struct switches {
	uint64_t runs, sleeps, preemptions;
	uint64_t displaced, displaced_in_calls; // samples for which psamp took its core
	int64_t counted_cpu_ns;			// at its last sample that counted
	bool had_core;				// it did not have to be given one to stop on
	// Read before a stop. They hold for as long as it has had no other run.
	struct {
		uint64_t runs;
		int64_t voluntary, forced;
	} ahead;
};

static struct switches *switches_of(const struct thread *thread)
{
	static const struct part part = { .size = sizeof(struct switches) };
	return thread_part(thread, &part);
}

// Since Linux 6.12 a thread with a shorter slice than the running one may preempt it. That gives
// it no larger share. Earlier kernels ignore the request.
void cpu_presence_ask_for_prompt_wake_ups(void)
{
	enum {
		RESET_ON_FORK = 1 // psamp's other threads do long work
	};
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime_ns, deadline_ns, period_ns;
	} attributes = { 0 };
	if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) < 0 ||
	    attributes.policy != SCHED_OTHER)
		return;
	attributes.flags = RESET_ON_FORK;
	attributes.runtime_ns = SLICE_NS;
	syscall(SYS_sched_setattr, 0, &attributes, 0);
}

bool cpu_presence_is_plain(const struct capture *capture, const struct stopped_regs *stop)
{
	return stop->call.number == NO_CALL &&
	       capture->count.runs == switches_of(capture->thread)->runs + 1;
}

void cpu_presence_read_ahead(struct thread *thread)
{
	struct switches *switches = switches_of(thread);
	bool is_read =
		switches->had_core && procfs_features()->schedstat &&
		thread->count.runs != switches->runs + 1 &&
		thread_read_switches(thread, &switches->ahead.voluntary, &switches->ahead.forced);
	switches->ahead.runs = is_read ? thread->count.runs : 0;
}

// Returns whether it has been preempted since its last stop.
static bool read_switches(struct thread *thread, uint64_t runs)
{
	struct switches *switches = switches_of(thread);
	uint64_t preemptions = switches->preemptions;
	// Then it has left its core only for this stop.
	bool is_known = switches->ahead.runs && switches->ahead.runs == runs;
	int64_t voluntary = switches->ahead.voluntary + 1, forced = switches->ahead.forced;
	if (!is_known && !thread_read_switches(thread, &voluntary, &forced))
		return false;
	switches->sleeps = (uint64_t)MAX(voluntary - (int64_t)in_flight_of(thread)->stops, 0);
	switches->preemptions = (uint64_t)forced;
	return switches->preemptions != preemptions;
}

// A stop frees a core for a thread that was waiting, and psamp may come to that one next.
static bool is_first_on_its_cpu(struct map *taken, const struct capture *capture)
{
	uint64_t cpu = (uint64_t)capture->thread->stat.processor,
		 tick = (uint64_t)capture->taken.tick;
	bool first = map_get(taken, cpu, 0) < tick;
	if (first)
		map_put(taken, cpu, 0, tick);
	return first;
}

// When psamp has to wait for a core, it often gets one at a system call, where the scheduler looks
// more often. So such samples count only as far as the kernel's system time makes them credible.
static bool is_fair_preemption(const struct capture *capture)
{
	struct thread *thread = capture->thread;
	struct switches *switches = switches_of(thread);
	bool in_call = capture->call.number != NO_CALL;
	double share =
		(double)(switches->displaced_in_calls + 1) / (double)(switches->displaced + 1);
	if (in_call && share * (double)(thread->stat.user_ns + thread->stat.system_ns) >=
			       2 * (double)thread->stat.system_ns)
		return false;
	switches->displaced++;
	switches->displaced_in_calls += in_call;
	return true;
}

// Where psamp shares a small allowance of CPU time with the target, as in a container, it seldom
// finds a thread on a CPU. A place where the thread was preempted is then the next best thing.
static bool is_overdue(const struct capture *capture, int64_t cpu_ns)
{
	const struct thread *thread = capture->thread;
	int rate_hz = thread->process->targets->config->rate_hz;
	return rate_hz && cpu_ns - switches_of(thread)->counted_cpu_ns > 2 * SECOND / rate_hz;
}

void cpu_presence_weigh(struct map *taken, struct capture *capture, bool is_plain)
{
	struct thread *thread = capture->thread;
	const struct run_count *before = &capture->count, *now = is_plain ? before : &thread->count;
	struct switches *switches = switches_of(thread);
	uint64_t sleeps = switches->sleeps;
	bool was_preempted = now->runs != switches->runs + 1 && read_switches(thread, now->runs);
	switches->runs = now->runs;
	switches->had_core = now->runs == before->runs;
	// Its count of runs grows if it had to be given a core to stop on. Its run-queue delay then
	// says since when it had waited, and so whether it was psamp that took its core.
	int64_t waiting_since_ns = now_ns() - (now->waited_ns - before->waited_ns);
	bool was_on_cpu =
		now->runs == before->runs ||
		(was_preempted && thread->stat.processor == capture->own_cpu &&
		 waiting_since_ns >= capture->taken.ns - WAKE_UP_NS && is_fair_preemption(capture));
	bool counts = capture->state == STATE_RUNNING &&
		      (!procfs_features()->schedstat ||
		       (was_on_cpu && is_first_on_its_cpu(taken, capture)));
	bool was_not_woken = capture->call.number == NO_CALL || switches->sleeps == sleeps;
	counts = counts || (capture->state == STATE_RUNNING && was_preempted && was_not_woken &&
			    is_overdue(capture, now->cpu_ns) && is_fair_preemption(capture));
	if (counts)
		switches->counted_cpu_ns = now->cpu_ns;
	capture->weighing = (struct weighing){ counts ? WEIGHT_ON_CPU : WEIGHT_OFF_CPU,
					       .sleeps = switches->sleeps };
}

bool cpu_presence_is_likely(const struct map *taken, const struct thread *thread)
{
	int cpu = thread->stat.processor;
	return cpu != sched_getcpu() &&
	       map_get(taken, (uint64_t)cpu, 0) < (uint64_t)thread->process->targets->current.tick;
}
