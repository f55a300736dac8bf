#include "sampler/watch.h"

#include <inttypes.h>

#include "core/replay.h"
#include "sampler/collect/describe.h"
#include "sampler/collect/gpu_stall.h"
#include "sampler/collect/spin.h"
#include "sampler/stop/harm.h"
#include "sampler/watch_internal.h"

#define STOP_PATIENCE_NS (25 * MILLISECOND)
// A thread that wakes now and then is watched for this long before it is called idle.
#define ACTIVITY_PATIENCE_NS (200 * MILLISECOND)
#define STACK_PATIENCE_NS (150 * MILLISECOND)
// A wait loop shows late in a thread that was first left alone, the more so if it shares its core.
#define SPIN_PATIENCE_NS (JUDGE_PATIENCE_NS + 250 * MILLISECOND)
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
		.targets = { .config = config, .modules = module_cache_new(&config->debug) },
		.observer = { .targets = &watch->targets,
			      .tracer.lock = PTHREAD_MUTEX_INITIALIZER },
		.judge.verdict = VERDICT_UNKNOWN,
		.judge.search = { .targets = &watch->targets,
				  .watch = watch_holder,
				  .context = watch },
	};
	watch->observer.perf_period_ns = config->rate_hz ? SECOND / config->rate_hz
					 : same_string(config->mode, "dump") ? MILLISECOND / 2
									     : 50 * MILLISECOND;
	watch->observer.ledger.period_ns = watch->observer.perf_period_ns;
	tree_init(&watch->tree, &watch->observer);
	if (config->no_stop && config->command_pid && config->rate_hz && !config->delay_ns)
		family_open(&watch->family, &watch->tree, config->command_pid);
	gpu_log_init(&watch->gpu_log, &watch->targets);
	note_missing_proc_files(&watch->targets.notes);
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
	observer_fini(&watch->observer);
	targets_fini(&watch->targets);
	map_fini(&watch->finding_keys);
	gpu_log_fini(&watch->gpu_log);
	counters_fini(&watch->counters);
	judge_fini(&watch->judge);
	tree_fini(&watch->tree);
}

void watch_begin(struct watch *watch, struct journal *journal, int64_t zero_ns)
{
	watch->journal = journal;
	watch->zero_ns = watch->targets.current.ns = watch->targets.previous.ns = zero_ns;
	watch->observer.recorder = recorder_new(journal, &watch->targets, watch->zero_ns);
	watch->gpu_log.recorder = watch->observer.recorder;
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
	tracer_remind(&watch->observer.tracer);
	watch_follow_family(watch);
	if (thorough)
		sleepers_expire(targets);
	tree_visit(&watch->tree, thorough, for_look);
	if (targets->has_ended)
		family_read(&watch->family, &watch->tree);
	see_through(watch, deadline_ns, thorough);
	gpu_log_drain(&watch->gpu_log);
	tree_bury(&watch->tree);
	observer_record_waits(&watch->observer);
	watch_record_tick(watch);
}

void watch_tick(struct watch *watch, int64_t deadline_ns, bool thorough)
{
	tick(watch, deadline_ns, thorough, false);
}

static void judge(struct watch *watch, bool thorough)
{
	// This can take milliseconds, so it may not come between the tree's clock and the threads'.
	gpu_watch_queues(&watch->targets, watch->judge.progress.moving, thorough);
	// Before a stop a clock lags by milliseconds, which matters once wait loops are subtracted.
	bool roughly = watch->judge.progress.moving && !watch->targets.spin_cpu_ns && !thorough;
	watch->judge.progress.has_unread = watch->tree.starting.len > 0;
	judge_look(&watch->judge, tree_cpu_ns(&watch->tree, roughly), thorough);
	vec_each(process, &watch->targets.processes) {
		if ((*process)->is_bystander && !(*process)->wanted)
			(*process)->ended = watch->targets.has_ended = true;
		vec_each(thread, &(*process)->active)
			if ((*thread)->hint.python_links)
				interpreter_name_thread(*thread);
		vec_each(thread, &(*process)->threads)
			if (watch->observer.recording && (*thread)->wait.holders.len)
				recorder_add_wait(watch->observer.recorder, *thread, 0, NULL);
	}
}

void watch_look(struct watch *watch, bool thorough)
{
	int rate_hz = watch->observer.recording && !thorough ? watch->targets.config->rate_hz : 0;
	tick(watch,
	     now_ns() + (rate_hz ? MIN(SECOND / rate_hz, STOP_PATIENCE_NS) : STOP_PATIENCE_NS),
	     thorough, true);
	// While a large module is being indexed, the sightings are behind.
	if (!capture_peek(&watch->observer.queue))
		judge(watch, thorough);
}

struct liveliness {
	bool works; // a thread runs, outside any wait loop
	bool spins;
	bool stirs; // a thread has run, or soon will
	bool lacks_stack;
	bool stack_is_near; // a thread without one may soon be safe to stop
	bool restarting;    // a thread is on its way back into the call that psamp stopped it in
};

static struct liveliness survey(const struct watch *watch)
{
	struct liveliness activity = { 0 };
	vec_each(process, &watch->targets.processes) {
		vec_each(entry, &(*process)->threads) {
			const struct thread *thread = *entry;
			if ((*process)->is_bystander)
				break;
			activity.works |=
				thread->state == STATE_RUNNING && !thread->progress.spinning;
			activity.spins |= thread->progress.spinning;
			activity.stirs |= thread->state == STATE_RUNNING || thread->sightings > 2 ||
					  thread->wait.kind == WAIT_GIL ||
					  thread->wait.timeout_ns < ACTIVITY_PATIENCE_NS;
			activity.restarting |= thread->restarting &&
					       thread->state == STATE_SLEEPING &&
					       thread->wait.timeout_ns == FOREVER;
			bool needs_stacks = spin_needs_more_stacks(thread);
			activity.stack_is_near |= needs_stacks && harm_may_soon_pass(thread);
			activity.lacks_stack |=
				thread->state == STATE_UNKNOWN || needs_stacks ||
				(thread->wants_another_look &&
				 (thread->perf.serves || thread->state == STATE_RUNNING));
		}
	}
	return activity;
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

static bool may_become_hang(const struct judge *judge)
{
	return judge->in_doubt && judge->verdict == VERDICT_WAITING;
}

void watch_look_until_sure(struct watch *watch)
{
	if (watch->targets.current.tick == 0) {
		watch_tick(watch, now_ns() + STOP_PATIENCE_NS, true);
		progress_update(&watch->judge.progress, &watch->targets,
				tree_cpu_ns(&watch->tree, false));
	}
	int64_t start_ns = watch->judge.progress.points.len
				   ? watch->judge.progress.points.at[0].time_ns
				   : watch->zero_ns;
	bool worked = survey(watch).works;
	for (int64_t pause_ns = MILLISECOND / 2;; pause_ns = MIN(2 * pause_ns, 100 * MILLISECOND)) {
		watch_look(watch, true);
		struct liveliness activity = survey(watch);
		int64_t watched_ns = now_ns() - start_ns;
		enum verdict verdict = watch->judge.verdict;
		bool sure = verdict <= VERDICT_ABANDONED_LOCK || verdict == VERDICT_EXITED;
		if (!sure && !watch->judge.in_doubt && !activity.restarting)
			sure = activity.works
				       ? worked && verdict == VERDICT_RUNNING
				       : watched_ns >= ACTIVITY_PATIENCE_NS ||
						 (!activity.stirs && verdict != VERDICT_RUNNING);
		bool awaits_stack = activity.stack_is_near ||
				    (activity.lacks_stack && watched_ns <= STACK_PATIENCE_NS);
		bool may_be_spin = activity.spins && may_become_hang(&watch->judge);
		if (watched_ns > (may_be_spin ? SPIN_PATIENCE_NS : JUDGE_PATIENCE_NS) ||
		    (sure && !awaits_stack))
			return;
		worked = activity.works;
		pause_between_looks(watch, pause_ns);
	}
}

void watch_outlast_doubt(struct watch *watch, int64_t deadline_ns)
{
	while (may_become_hang(&watch->judge) && now_ns() < deadline_ns) {
		pause_between_looks(watch, 50 * MILLISECOND);
		watch_look(watch, true);
	}
}

// Of a bystander, only the threads that matter are stored.
static bool is_stored(const struct thread *thread, int64_t finding)
{
	return !thread->ended && thread->state != STATE_UNKNOWN &&
	       (!thread->process->is_bystander || finding ||
		(thread->process->wanted && thread->process->threads.len <= 8));
}

// `in_stream`: the targets' sightings are already in this recorder's journal.
static void store_look(struct watch *watch, struct recorder *recorder,
		       const struct map *finding_of_tid, bool in_stream)
{
	scoped(socket_tables_fini) struct socket_tables sockets = { 0 };
	vec_each(process, &watch->targets.processes) {
		vec_each(entry, &(*process)->threads) {
			struct thread *thread = *entry;
			int64_t finding =
				(int64_t)map_get(finding_of_tid, (uint64_t)thread->tid, 0);
			if (!is_stored(thread, finding))
				continue;
			bool streamed = in_stream && !(*process)->is_bystander;
			if (!streamed)
				recorder_add_sighting(recorder, thread, thread->since, 0);
			struct wait_detail detail = { 0 };
			if (thread->wait.kind != WAIT_NONE)
				describe_wait(thread, &sockets, &detail);
			recorder_add_wait(recorder, thread, finding, &detail);
			wait_detail_fini(&detail);
			if (!streamed)
				recorder_add_gap(recorder, thread, watch->targets.current);
		}
		recorder_add_tasks(recorder, *process);
	}
}

static void map_threads(struct map *finding_of_tid, const struct finding *finding, int64_t key)
{
	vec_each(tid, &finding->tids)
		map_put(finding_of_tid, (uint64_t)*tid, 0, (uint64_t)key);
}

static void add_verdict(struct watch *watch, struct journal *journal, const struct text *findings)
{
	journal_add_meta(journal, "verdict", "%s", verdict_words[watch->judge.verdict]);
	journal_add_meta(journal, "last_look_ns", "%" PRId64,
			 watch->targets.current.ns - watch->zero_ns);
	journal_add_meta(journal, "last_findings", "%s", text_string(findings));
}

// With `only`, just the findings whose signatures are in it.
static struct profile *snapshot(struct watch *watch, const struct map *only)
{
	struct journal journal;
	journal_init(&journal, -1);
	struct recorder *recorder = recorder_new(&journal, &watch->targets, watch->zero_ns);
	scoped(map_fini) struct map finding_of_tid = { 0 };
	scoped_text keys = { 0 };
	vec_each(process, &watch->targets.processes)
		if (!(*process)->is_bystander)
			recorder_add_process(recorder, *process);
	vec_each(finding, &watch->judge.findings) {
		if (only && !map_get(only, finding_signature(finding), 0))
			continue;
		int64_t key = recorder_add_finding(recorder, finding);
		map_threads(&finding_of_tid, finding, key);
		text_printf(&keys, "%s%" PRId64, keys.len ? " " : "", key);
	}
	store_look(watch, recorder, &finding_of_tid, false);
	add_verdict(watch, &journal, &keys);
	recorder_finish(recorder, watch->targets.current);
	shortage_tell(&watch->targets);
	notes_write(&watch->targets.notes, &journal, true);
	struct profile *profile = journal_replay(&journal);
	journal_fini(&journal);
	return profile;
}

struct profile *watch_snapshot(struct watch *watch)
{
	return snapshot(watch, NULL);
}

// Gives each finding of the last look its key, and notes in *fresh those that had none.
static void key_findings(struct watch *watch, struct map *finding_of_tid, struct map *fresh,
			 struct text *keys)
{
	vec_each(finding, &watch->judge.findings) {
		uint64_t signature = finding_signature(finding);
		int64_t key = (int64_t)map_get(&watch->finding_keys, signature, 0);
		if (!key) {
			key = recorder_add_finding(watch->observer.recorder, finding);
			map_put(&watch->finding_keys, signature, 0, (uint64_t)key);
			map_put(fresh, signature, 0, 1);
		}
		map_threads(finding_of_tid, finding, key);
		text_printf(keys, "%s%" PRId64, keys->len ? " " : "", key);
	}
}

struct profile *watch_record_findings(struct watch *watch)
{
	if (!watch->judge.searched_all)
		return NULL;
	scoped(map_fini) struct map finding_of_tid = { 0 }, fresh = { 0 };
	scoped_text keys = { 0 };
	key_findings(watch, &finding_of_tid, &fresh, &keys);
	if (!fresh.len)
		return NULL;
	store_look(watch, watch->observer.recorder, &finding_of_tid, watch->observer.recording);
	return snapshot(watch, &fresh);
}

void watch_end(struct watch *watch, void (*looked)(void *), void *context)
{
	scoped(map_fini) struct map finding_of_tid = { 0 }, fresh = { 0 };
	scoped_text keys = { 0 };
	observer_drain(&watch->observer, true);
	key_findings(watch, &finding_of_tid, &fresh, &keys);
	if (watch->judge.verdict != VERDICT_EXITED || keys.len)
		store_look(watch, watch->observer.recorder, &finding_of_tid,
			   watch->observer.recording);
	gpu_log_finish(&watch->gpu_log);
	recorder_ensure_command(watch->observer.recorder);
	watch_set_recording(watch, false);
	vec_each(process, &watch->targets.processes)
		gpu_note_missing_shim(*process);
	add_verdict(watch, watch->journal, &keys);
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
	struct profile *profile = journal_replay(watch->journal);
	journal_fini(watch->journal);
	journal_init(watch->journal, -1);
	map_fini(&watch->finding_keys);
	watch_begin(watch, watch->journal, now_ns());
	watch_set_recording(watch, recording);
	return profile;
}
