// Sightings of running threads from perf_event: of the family's stream, or of a thread's own.
#include <errno.h>

#include "sampler/observe/observer_internal.h"
#include "sampler/perf/kernel_names.h"

// A running thread's count lags by a scheduler tick.
#define COUNT_LAG_NS (10 * MILLISECOND)

// A sample stands for the CPU time that led up to it.
static void add_sample(struct observer *observer, struct thread *thread,
		       const struct perf_record *sample)
{
	struct thread_perf *perf = perf_of(thread);
	struct capture *capture = capture_new(&observer->queue, thread);
	capture->since.ns = MAX(sample->time_ns - sample->cpu_ns, perf->sampled_until.ns);
	capture->state = STATE_RUNNING;
	capture->weighing = (struct weighing){ WEIGHT_EXACT, .cpu_ns = sample->cpu_ns };
	capture->regs = sample->regs;
	capture_set_stack(capture, sample->stack);
	kernel_names_find(observer->targets, sample->kernel_stack, &capture->kernel_frames);
	capture_enqueue(&observer->queue, capture);
	perf->sampled_until = (struct moment){ sample->time_ns, capture->since.tick + 1 };
	perf->sampled_tick = observer->targets->current.tick;
	sighting_unsettle(thread);
}

void observe_family_sample(struct observer *observer, struct thread *thread,
			   const struct perf_record *sample)
{
	thread_perf_close(perf_of(thread));
	perf_of(thread)->in_family = true;
	perf_of(thread)->omits_kernel = perf_omits_kernel(observer->family);
	thread_set_active(thread);
	add_sample(observer, thread, sample);
}

void observer_read_own_perf(struct observer *observer, struct thread *thread)
{
	if (!perf_of(thread)->own)
		return;
	const struct perf_records *records = perf_read(perf_of(thread)->own);
	vec_each(record, records)
		if (record->kind == PERF_SAMPLED && perf_of(thread)->serves)
			add_sample(observer, thread, record);
	perf_consume(perf_of(thread)->own);
}

static bool open_own(struct observer *observer, struct thread *thread)
{
	struct thread_perf *perf = perf_of(thread);
	int64_t now = observer->targets->current.ns;
	if (perf->own || observer->perf_denied || thread->process->is_bystander ||
	    now < perf->retry_ns)
		return perf->own;
	perf->own = perf_open(thread->tid, observer->perf_period_ns,
			      observer->targets->config->kernel_frames);
	// The first such call on a machine takes milliseconds, in which no sample was due.
	if (perf->own)
		return thread_read_count(thread);
	if (errno == ESRCH)
		return false;
	perf->retry_ns = now + SECOND;
	struct perf_source *trial = perf_open(0, SECOND, false);
	observer->perf_denied = !trial && errno != ENOMEM && errno != EMFILE;
	perf_close(trial);
	return false;
}

bool observe_by_perf(struct observer *observer, struct thread *thread, enum marker in_kernel)
{
	struct thread_perf *perf = perf_of(thread);
	if (!perf->serves)
		perf->first_user_ns = thread->stat.user_ns;
	// The family's stream lacks a thread that it had no room for, or that was born as it
	// opened.
	int64_t overdue_ns = 2 * observer->perf_period_ns + COUNT_LAG_NS;
	bool in_family =
		observer->family && !perf->own && !thread->process->is_bystander &&
		(perf->in_family || thread->stat.user_ns - perf->first_user_ns <= 2 * overdue_ns);
	if (!in_family && !open_own(observer, thread))
		return false;
	if (!perf->serves || perf->sampled_tick != perf->counted_tick)
		perf->sampled_cpu_ns = thread->count.cpu_ns;
	perf->counted_tick = perf->sampled_tick;
	perf->serves = true;
	perf->omits_kernel = perf_omits_kernel(in_family ? observer->family : perf->own);
	if (thread->count.cpu_ns - perf->sampled_cpu_ns > overdue_ns)
		observer_add_marker(observer, thread, STATE_RUNNING, in_kernel, WEIGHT_KERNEL);
	else if (thread->seen.state != STATE_RUNNING && !in_flight_of(thread)->queued)
		observer_add_marker(observer, thread, STATE_RUNNING, MARKER_NOT_STOPPED,
				    WEIGHT_NONE);
	return true;
}
