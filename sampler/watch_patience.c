// Looking on until there is a verdict, for someone who is waiting for it.
#include "diagnose/thresholds.h"
#include "sampler/collect/retrying.h"
#include "sampler/collect/spin.h"
#include "sampler/stop/harm.h"
#include "sampler/watch_internal.h"

struct liveliness {
	bool works; // a thread runs, outside any wait loop
	bool spins;
	bool stirs; // a thread has run, or soon will
	bool lacks_stack;
	bool stack_is_near; // a thread without one may soon be safe to stop
	bool restarting;    // a thread is on its way back into the call that psamp stopped it in
};

// A runtime's own timers say nothing of the program.
static bool stirs(const struct thread *thread)
{
	const struct thread_view *seen = &thread->seen;
	return seen->wait.role != ROLE_HOUSEKEEPING &&
	       (seen->state == STATE_RUNNING || thread->sightings > 2 || seen->wait.call ||
		seen->object.reader->is_still_wanted || seen->wait.timeout_ns < DUMP_IDLE_NS);
}

static struct liveliness survey(const struct watch *watch)
{
	struct liveliness life = { 0 };
	vec_each(process, &watch->targets.processes) {
		vec_each(entry, &(*process)->threads) {
			const struct thread *thread = *entry;
			if ((*process)->is_bystander)
				break;
			life.works |= thread->seen.state == STATE_RUNNING && !spin_since_ns(thread);
			life.spins |= spin_since_ns(thread) != 0 || thread->seen.wait.call;
			life.stirs |= stirs(thread);
			life.restarting |= in_flight_of(thread)->restarting &&
					   thread->seen.state == STATE_SLEEPING &&
					   thread->seen.wait.timeout_ns == FOREVER;
			// That stop is for its registers, and its wait is then decoded anew.
			life.restarting |= in_flight_of(thread)->pending && thread->seen.wait.kind;
			bool needs_stacks = spin_needs_more_stacks(thread);
			life.stack_is_near |= (needs_stacks && harm_may_soon_pass(thread)) ||
					      retrying_is_nearly_sure(thread);
			life.lacks_stack |=
				thread->seen.state == STATE_UNKNOWN || needs_stacks ||
				(in_flight_of(thread)->wants_another_look &&
				 (perf_of(thread)->serves || thread->seen.state == STATE_RUNNING));
		}
	}
	return life;
}

// Wait loops are told by many samples, so those go on between looks.
static void pause_between_looks(struct watch *watch, int64_t pause_ns)
{
	for (int64_t end_ns = now_ns() + pause_ns; now_ns() < end_ns;) {
		int64_t next_ns = MIN(now_ns() + 4 * MILLISECOND, end_ns);
		while (now_ns() < next_ns) {
			tracer_sleep(next_ns);
			observer_serve(&watch->observer);
		}
		if (next_ns < end_ns)
			watch_tick(watch, end_ns, false);
	}
}

static bool may_become_hang(const struct diagnosis *diagnosis)
{
	return diagnosis->in_doubt && diagnosis->verdict == VERDICT_WAITING;
}

// A child cannot be read for a moment in the middle of its exec.
static void outlast_exec(struct watch *watch)
{
	for (int64_t end_ns = now_ns() + DUMP_STACK_PATIENCE_NS;
	     watch->collector.diagnosis.verdict == VERDICT_UNKNOWN && watch->tree.starting.len &&
	     now_ns() < end_ns;) {
		pause_between_looks(watch, MILLISECOND);
		watch_look(watch, true);
	}
}

void watch_look_until_sure(struct watch *watch)
{
	if (watch->targets.current.tick == 0) {
		watch_tick(watch, now_ns() + STOP_PATIENCE_NS, true);
		watch_tally(watch, false);
	}
	int64_t start_ns =
		watch->progress.points.len ? watch->progress.points.at[0].time_ns : watch->zero_ns;
	bool worked = survey(watch).works;
	for (int64_t pause_ns = MILLISECOND / 2;; pause_ns = MIN(2 * pause_ns, 100 * MILLISECOND)) {
		watch_look(watch, true);
		struct liveliness life = survey(watch);
		int64_t watched_ns = now_ns() - start_ns;
		enum verdict verdict = watch->collector.diagnosis.verdict;
		bool sure = verdict <= VERDICT_ABANDONED_LOCK || verdict == VERDICT_EXITED;
		if (!sure && !watch->collector.diagnosis.in_doubt && !life.restarting)
			sure = life.works ? worked && verdict == VERDICT_RUNNING
					  : watched_ns >= DUMP_IDLE_NS ||
						    (!life.stirs && verdict != VERDICT_RUNNING);
		bool awaits_stack = life.stack_is_near ||
				    (life.lacks_stack && watched_ns <= DUMP_STACK_PATIENCE_NS);
		bool may_be_spin = life.spins && may_become_hang(&watch->collector.diagnosis);
		// A look that had to read a large file says nothing of the time that it took.
		if (watch->collector.diagnosis.in_doubt)
			watched_ns = watch->targets.current.ns - start_ns;
		if (watched_ns > (may_be_spin ? DUMP_SPIN_PATIENCE_NS : DUMP_PATIENCE_NS) ||
		    (sure && !awaits_stack))
			break;
		worked = life.works;
		pause_between_looks(watch, pause_ns);
	}
	outlast_exec(watch);
}

void watch_outlast_doubt(struct watch *watch, int64_t deadline_ns)
{
	while (may_become_hang(&watch->collector.diagnosis) && now_ns() < deadline_ns) {
		pause_between_looks(watch, 50 * MILLISECOND);
		watch_look(watch, true);
	}
}
