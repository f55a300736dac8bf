#include "sampler/collect/collector.h"

#include "core/fd_budget.h"
#include "diagnose/rank_waits.h"
#include "sampler/collect/departures.h"
#include "sampler/collect/holders.h"
#include "sampler/collect/ranks.h"
#include "sampler/collect/roaming.h"
#include "sampler/collect/rounds.h"
#include "sampler/collect/spin.h"
#include "sampler/collect/tasks.h"
#include "symbolize/runtimes/futex.h"

static void add_process(struct snapshot *snapshot, struct process *process, bool afresh)
{
	struct snapshot_process out = {
		.pid = process->pid,
		.parent_pid = process->stat.parent_pid,
		.name = process->stat.name,
		.has_rank = process->rank >= 0,
		.rank = process->rank,
		.world_size = process->world_size,
		.loss = departures_loss(process, afresh || !snapshot->is_moving),
		.is_bystander = process->is_bystander,
		.is_forked = process->stat.has_not_execed,
		.is_unreadable = !process->readable,
	};
	int64_t newest_ns = INT64_MIN;
	vec_reserve(&out.threads, process->threads.len);
	vec_each(entry, &process->threads) {
		const struct thread *thread = *entry;
		int64_t spin_start_ns = spin_since_ns(thread);
		vec_push(&out.threads, {
					       .tid = thread->tid,
					       .name = thread_name(thread),
					       .state = thread->seen.state,
					       .since_ns = spin_start_ns
								   ?: thread->seen.wait.is_retried
								      ? rounds_of(thread).since_ns
								      : thread->seen_ns,
					       .rounds = rounds_of(thread).count,
					       .loop_since_ns = rounds_of(thread).since_ns,
					       .is_stale = thread->ended,
					       .spins = spin_start_ns,
					       .retry = spin_retry(thread),
					       .is_in_handler = thread->seen.wait.in_memory &&
								(thread->seen.wait.is_in_handler ||
								 thread->has_signal_frame),
					       .wait = thread->seen.wait,
				       });
		if (thread->seen_ns > newest_ns)
			out.caught_signals = thread->stat.caught_signals;
		newest_ns = MAX(newest_ns, thread->seen_ns);
	}
	process->targets->system->describe(process, afresh, &out);
	for (size_t i = 0; i < process->threads.len; i++)
		ranks_describe_thread(process->threads.at[i], &out.threads.at[i]);
	tasks_add(process, afresh && !snapshot->is_moving, &out);
	roaming_add(process, snapshot, &out);
	vec_push(&snapshot->processes, out);
}

static void answer(struct targets *targets, struct snapshot *snapshot, struct question question)
{
	struct thread *thread = targets_thread(targets, question.tid);
	struct thread_check *check = &snapshot_thread(snapshot, question.tid)->check;
	// The word comes first, so that a thread that is woken meanwhile is seen to have moved.
	*check = (struct thread_check){ true, .word_changed = futex_word_changed(&thread->seen) };
	targets->system->check(thread, question.since_ns, check,
			       snapshot_process(snapshot, thread->process->pid));
}

static void search_and_judge(struct collector *collector, struct targets *targets,
			     const struct snapshot *known, bool all)
{
	uint64_t shortages = fd_shortages(FD_FOR_PROC);
	collector->searched_all = all;
	collector->search.everyone = all || !known->is_moving;
	holders_search(targets, &collector->search, all ? FOREVER : collector->last_look_ns);
	scoped(snapshot_fini) struct snapshot snapshot = *known;
	snapshot.time_ns = targets->current.ns;
	snapshot.fatal = targets->fatal;
	vec_each(process, &targets->processes)
		if ((*process)->wanted && !(*process)->ended)
			add_process(&snapshot, *process, known->patience != PATIENCE_RECORDING);
	snapshot_link(&snapshot);
	rank_waits_link(&snapshot);
	bool was_asked = false;
	do {
		was_asked |= collector->diagnosis.questions.len > 0;
		vec_each(question, &collector->diagnosis.questions)
			answer(targets, &snapshot, *question);
		snapshot.has_gaps |= fd_shortages(FD_FOR_PROC) != shortages;
		judge(&snapshot, &collector->diagnosis);
	} while (collector->diagnosis.questions.len);
	if (was_asked || collector->diagnosis.findings.len || collector->diagnosis.in_doubt)
		lull_end(&collector->lull);
	else
		lull_begin(&collector->lull, targets, &snapshot);
}

static bool has_new_finding(const struct collector *collector)
{
	vec_each(finding, &collector->diagnosis.findings)
		if (!map_get(&collector->confirmed, finding_signature(finding), 0))
			return true;
	return false;
}

void collector_look(struct collector *collector, struct targets *targets, struct snapshot known)
{
	collector->is_in_lull = lull_holds(&collector->lull, targets, &collector->search, &known);
	targets->has_news = collector->searched_all = false;
	if (!collector->is_in_lull)
		search_and_judge(collector, targets, &known, known.patience != PATIENCE_RECORDING);
	// Holders that were searched a while ago may have changed, so nothing new is said on their
	// word.
	if (!collector->searched_all && has_new_finding(collector))
		search_and_judge(collector, targets, &known, true);
	map_fini(&collector->confirmed);
	vec_each(finding, &collector->diagnosis.findings)
		map_put(&collector->confirmed, finding_signature(finding), 0, 1);
	vec_each(process, &targets->processes)
		(*process)->ran_since_look = false;
	collector->last_look_ns = targets->current.ns;
}

void collector_fini(struct collector *collector)
{
	diagnosis_fini(&collector->diagnosis);
	map_fini(&collector->confirmed);
	lull_end(&collector->lull);
}
