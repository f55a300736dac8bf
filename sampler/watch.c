#include "sampler/watch.h"

#include "core/fd_budget.h"
#include "core/replay.h"
#include "sampler/collect/ranks.h"
#include "sampler/collect/retrying.h"
#include "sampler/collect/spin.h"
#include "sampler/proc/connections.h"
#include "sampler/proc/gpu_queues.h"
#include "sampler/proc/live_system.h"
#include "sampler/proc/printing.h"
#include "sampler/proc/shortage.h"
#include "sampler/proc/sleeper.h"
#include "sampler/proc/traffic.h"
#include "sampler/watch_internal.h"
#include "symbolize/runtimes/rank_calls.h"

enum {
	MAX_BYSTANDERS = 32
};

static void see_through(struct watch *watch, int64_t deadline_ns, bool wait)
{
	// Unwinding a blocked thread may call for one stop of it, and so for a second round.
	for (int round = 0; round < 3 && (round == 0 || watch->observer.pending ||
					  capture_peek(&watch->observer.queue));
	     round++) {
		observer_collect(&watch->observer, deadline_ns);
		observer_drain(&watch->observer, wait);
	}
}

static struct process *add_bystander(struct targets *targets, int pid)
{
	size_t count = 0;
	vec_each(process, &targets->processes)
		count += (*process)->is_bystander;
	return count < MAX_BYSTANDERS
		       ? process_add(targets, (struct origin){ .pid = pid, .is_bystander = true })
		       : NULL;
}

static struct process *watch_holder(void *context, int pid)
{
	struct watch *watch = context;
	// It may be a target's child that the search for those has not come to yet.
	struct task_stat stat;
	const struct process *parent = process_stat_read(pid, &stat)
					       ? targets_process(&watch->targets, stat.parent_pid)
					       : NULL;
	if (parent && !parent->is_bystander && !watch->targets.config->no_children)
		tree_add(&watch->tree, (struct origin){ .pid = pid, .parent_id = parent->id });
	struct process *process = targets_process(&watch->targets, pid);
	if (!process || process->ended)
		process = add_bystander(&watch->targets, pid);
	if (process) {
		tree_visit_process(&watch->tree, process, false);
		observer_drain(&watch->observer, true);
	}
	return process;
}

void watch_init(struct watch *watch, const struct sampler_config *config)
{
	*watch = (struct watch){
		.observer = { .targets = &watch->targets,
			      .tracer.lock = PTHREAD_MUTEX_INITIALIZER },
		.collector = { .search = { .watch = watch_holder, .context = watch },
			       .diagnosis.verdict = VERDICT_UNKNOWN },
	};
	targets_init(&watch->targets, config, &live_system);
	watch->observer.perf_period_ns = config->rate_hz ? SECOND / config->rate_hz
					 : same_string(config->mode, "dump") ? MILLISECOND / 2
									     : 50 * MILLISECOND;
	watch->observer.ledger.period_ns = watch->observer.perf_period_ns;
	tree_init(&watch->tree, &watch->observer);
	if (config->no_stop && config->command_pid && config->rate_hz && !config->delay_ns)
		family_open(&watch->family, &watch->tree, config->command_pid);
	if (config->command_pid && config->stall_ns != FOREVER)
		printing_watch(&watch->targets, config->command_pid);
	gpu_log_init(&watch->gpu_log, &watch->targets);
	note_missing_proc_files(&watch->targets.notes);
	if (config->kernel_refusal)
		notes_add(&watch->targets.notes, "no-kernel-frames",
			  "--kernel adds nothing here: %s", config->kernel_refusal);
	if (config->catch_crash && !procfs_features()->full_stat)
		notes_add(
			&watch->targets.notes, "no-signal-handlers",
			"/proc does not show which signals have handlers, so --catch-crash reports no crash");
}

void watch_fini(struct watch *watch)
{
	vec_each(process, &watch->targets.processes) {
		vec_each(thread, &(*process)->threads)
			observer_forget_thread(&watch->observer, *thread);
	}
	family_close(&watch->family, &watch->tree);
	tracing_free(watch->tracing);
	observer_fini(&watch->observer);
	targets_fini(&watch->targets);
	look_log_fini(&watch->looks);
	episode_log_fini(&watch->episodes);
	wait_log_fini(&watch->waits);
	gpu_log_fini(&watch->gpu_log);
	counters_fini(&watch->counters);
	collector_fini(&watch->collector);
	progress_fini(&watch->progress);
	tree_fini(&watch->tree);
}

void watch_begin(struct watch *watch, struct journal *journal, int64_t zero_ns)
{
	watch->journal = journal;
	watch->zero_ns = watch->targets.current.ns = watch->targets.previous.ns = zero_ns;
	watch->observer.recorder = recorder_new(journal, &watch->targets, watch->zero_ns);
	watch->gpu_log.recorder = watch->observer.recorder;
	watch->gpu_log.zero_ns = zero_ns;
	lull_end(&watch->collector.lull);
	look_log_fini(&watch->looks);
	episode_log_fini(&watch->episodes);
	wait_log_fini(&watch->waits);
	watch->looks = (struct look_log){ &watch->targets, journal, watch->observer.recorder,
					  .zero_ns = watch->zero_ns };
	vec_each(process, &watch->targets.processes)
		recorder_add_process(watch->observer.recorder, *process);
}

static void tick(struct watch *watch, int64_t deadline_ns, bool thorough, bool for_look)
{
	struct targets *targets = &watch->targets;
	targets->previous = targets->current;
	targets->current = (struct moment){ now_ns(), targets->current.tick + 1 };
	thorough |= shortage_recover(targets);
	observer_serve(&watch->observer);
	tracing_serve(watch->tracing);
	tracer_remind(&watch->observer.tracer);
	watch_follow_family(watch);
	if (thorough)
		sleepers_expire(targets);
	tree_visit(&watch->tree, thorough, for_look);
	connections_note_tick(targets);
	if (targets->has_ended)
		family_read(&watch->family, &watch->tree);
	see_through(watch, deadline_ns, thorough);
	gpu_log_drain(&watch->gpu_log);
	tracing_drain(watch->tracing);
	tree_bury(&watch->tree);
	observer_record_waits(&watch->observer);
	watch_record_tick(watch);
}

void watch_tick(struct watch *watch, int64_t deadline_ns, bool thorough)
{
	tick(watch, deadline_ns, thorough, false);
}

// What a thread that is still spinning has used since its last sample is waiting too.
static int64_t count_spinning(struct targets *targets)
{
	vec_each(process, &targets->processes)
		vec_each(thread, &live_process(*process)->active)
			if (spin_since_ns(*thread) && thread_read_count(*thread))
				spin_discount(*thread, (*thread)->count.cpu_ns);
	return spin_total_ns(targets);
}

void watch_tally(struct watch *watch, bool roughly)
{
	struct targets *targets = &watch->targets;
	ranks_note_look(targets);
	struct tally tally = { .spin_cpu_ns = count_spinning(targets),
			       .steps = watch->gpu_steps + watch->gpu_log.kernels_ended +
					rank_totals_of(&targets->context)->returns,
			       .has_unread_process = watch->tree.starting.len > 0,
			       .own_cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID),
			       .is_deadlocked = watch_command_is_deadlocked(watch) };
	// Both grow in steps of milliseconds, and a step between their readings would pass for
	// work.
	for (int64_t before_ns = -1, tries = 0; tally.spin_cpu_ns != before_ns && tries < 3;
	     tries++) {
		before_ns = tally.spin_cpu_ns;
		tally.cpu_ns = tree_cpu_ns(&watch->tree, roughly);
		tally.spin_cpu_ns = count_spinning(targets);
	}
	tally.time_ns = now_ns();
	if (progress_wants_traffic(&watch->progress, &tally))
		traffic_count(targets, &tally);
	tally.has_gaps = fd_shortages(FD_FOR_PROC) != watch->shortages;
	progress_add(&watch->progress, &tally);
	vec_fini(&tally.threads);
}

// Its creator can name a new thread that is already asleep, and so is not looked at again.
static bool may_have_been_named(const struct thread *thread)
{
	const struct process *process = thread->process;
	return (thread->start.tick || process->targets->config->command_pid) && !thread->ended &&
	       thread_is_blocked(thread) &&
	       process->targets->current.ns - thread->start.ns < 2 * LOOK_PERIOD_NS &&
	       thread->tid != process->pid && same_string(thread->stat.name, process->stat.name);
}

// Its holders may have changed, and so may a thread's name. A bystander that nobody needs is let
// go.
static void follow_up(struct watch *watch, struct process *process)
{
	if (process->is_bystander && !process->wanted)
		process->ended = watch->targets.has_ended = true;
	vec_each(thread, &live_process(process)->active) {
		thread_ask_name(*thread);
		// The stop that checks an opaque sleeper may yet show it elsewhere.
		watch->collector.diagnosis.in_doubt |= sleepers_are_opaque() &&
						       in_flight_of(*thread)->pending &&
						       thread_is_blocked(*thread);
	}
	if (watch->collector.is_in_lull)
		return;
	vec_each(thread, &process->threads) {
		const struct wait *wait = &(*thread)->seen.wait;
		if (may_have_been_named(*thread))
			thread_read_stat(*thread);
		if (watch->observer.recording && (wait->holders.len || wait->role))
			recorder_add_wait(watch->observer.recorder, *thread, 0, NULL);
	}
}

// Then the tick's reading of the clocks lags by nothing.
static bool has_slept(const struct targets *targets)
{
	vec_each(process, &targets->processes) {
		if ((*process)->ran_since_look)
			return false;
		vec_each(thread, &live_process(*process)->active)
			if (!thread_is_blocked(*thread) ||
			    live_thread(*thread)->last_ran_ns == targets->current.ns)
				return false;
	}
	return true;
}

static void look_for_hangs(struct watch *watch, bool thorough)
{
	// This can take milliseconds, so it may not come between the tree's clock and the threads'.
	watch->gpu_steps += gpu_watch_queues(&watch->targets, watch->progress.moving, thorough);
	// Before a stop a clock lags by milliseconds, which matters once wait loops are subtracted.
	bool is_rough = watch->progress.moving ? !spin_total_ns(&watch->targets)
					       : has_slept(&watch->targets);
	watch_tally(watch, is_rough && !thorough);
	struct snapshot known = {
		.patience = thorough ? PATIENCE_DUMP : PATIENCE_RECORDING,
		.is_moving = watch->progress.moving,
		.has_unread_process = watch->tree.starting.len > 0,
		.has_gaps = fd_shortages(FD_FOR_PROC) != watch->shortages,
		.asks_for_spinning = watch->targets.config->asks_for_spinning,
		.presumes_waits = !procfs_features()->syscall,
	};
	watch->shortages = fd_shortages(FD_FOR_PROC);
	watch->targets.is_moving = watch->progress.moving;
	vec_each(process, &watch->targets.processes)
		if (ranks_identify(*process))
			recorder_update_process(watch->observer.recorder, *process);
	watch_record_titles(watch);
	if (watch->observer.recording && watch->targets.config->rate_hz && !thorough)
		wait_log_look(&watch->waits, &watch->targets, watch->observer.recorder);
	collector_look(&watch->collector, &watch->targets, known);
	if (!watch->targets.config->rate_hz && !thorough)
		(watch->collector.is_in_lull ? episode_log_close_ended : episode_log_look)(
			&watch->episodes, &watch->targets, watch->observer.recorder,
			watch->zero_ns);
	vec_each(process, &watch->targets.processes)
		follow_up(watch, *process);
}

// gVisor charges 10 ms to whoever runs at a tick of its clock, and that clock rests while nothing
// runs. A job that works for 3 ms in every 50 is charged nothing, unless psamp keeps it ticking.
bool watch_needs_close_look(const struct watch *watch)
{
	return (!watch->progress.moving && !procfs_shows_wake_ups()) ||
	       connections_are_in_doubt(&watch->targets);
}

bool watch_doubts_work(const struct watch *watch)
{
	bool matters = watch->targets.config->stall_ns != FOREVER;
	if (!watch->progress.moving)
		return false;
	vec_each(process, &watch->targets.processes)
		vec_each(thread, &live_process(*process)->active)
			if (retrying_is_in_doubt(*thread) &&
			    (matters || !thread_is_blocked(*thread)))
				return true;
	return false;
}

void watch_look(struct watch *watch, bool thorough)
{
	int rate_hz = watch->observer.recording && !thorough ? watch->targets.config->rate_hz : 0;
	tick(watch,
	     now_ns() + (rate_hz ? MIN(SECOND / rate_hz, STOP_PATIENCE_NS) : STOP_PATIENCE_NS),
	     thorough, true);
	// While a large module is being indexed, the sightings are behind.
	if (!capture_peek(&watch->observer.queue))
		look_for_hangs(watch, thorough);
}

struct profile *watch_last_look(struct watch *watch)
{
	shortage_tell(&watch->targets);
	return look_as_profile(&watch->targets, &watch->collector.diagnosis, watch->zero_ns);
}

struct profile *watch_record_findings(struct watch *watch)
{
	if (!watch->collector.searched_all)
		return NULL;
	shortage_tell(&watch->targets);
	return look_log_add_news(&watch->looks, &watch->collector.diagnosis,
				 watch->observer.recording);
}

void watch_end(struct watch *watch, void (*looked)(void *), void *context)
{
	observer_drain(&watch->observer, true);
	look_log_add_last(&watch->looks, &watch->collector.diagnosis, watch->observer.recording);
	episode_log_close_ended(&watch->episodes, &watch->targets, watch->observer.recorder,
				watch->zero_ns);
	gpu_log_finish(&watch->gpu_log);
	tracing_finish(watch->tracing);
	recorder_ensure_command(watch->observer.recorder);
	watch_set_recording(watch, false);
	notes_write(&watch->targets.notes, watch->journal, false);
	recorder_flush(watch->observer.recorder, watch->targets.current);
	if (looked)
		looked(context);
	recorder_finish(watch->observer.recorder, watch->targets.current);
	watch->observer.recorder = NULL;
}

struct profile *watch_start_over(struct watch *watch)
{
	bool recording = watch->observer.recording;
	watch_end(watch, NULL, NULL);
	struct profile *profile = journal_replay(watch->journal, 0);
	journal_start_over(watch->journal, -1);
	watch_begin(watch, watch->journal, now_ns());
	watch_set_recording(watch, recording);
	return profile;
}
