#include "diagnose/judge.h"

#include "core/fd_budget.h"

// How long what is not proved must stay the same.
static int64_t persistence_ns(const struct finding *finding, bool thorough)
{
	if (finding->certainty == CERTAINTY_PROVED)
		return thorough || finding->kind <= VERDICT_ABANDONED_LOCK ? 0 : SECOND;
	if (thorough)
		return JUDGE_PATIENCE_NS * 3 / 4;
	return finding->kind == VERDICT_GPU_STALL  ? 3 * SECOND
	       : finding->kind == VERDICT_IO_STALL ? 2 * SECOND
						   : SECOND;
}

static int compare_findings(const void *first, const void *second)
{
	const struct finding *a = first, *b = second;
	return a->kind != b->kind ? COMPARE(a->kind, b->kind)
				  : COMPARE(a->tids.at[0], b->tids.at[0]);
}

static void search_and_find(struct judge *judge, bool all, bool thorough)
{
	struct targets *targets = judge->search.targets;
	struct findings *findings = &judge->findings;
	judge->search.all = all;
	judge->search.outside = all || !judge->progress.moving;
	holders_search(&judge->search);
	findings_clear(findings);
	find_knots(targets, findings);
	find_stalls(targets, judge->progress.moving, thorough, findings);
	size_t kept = 0;
	judge->in_doubt = false;
	vec_each(finding, findings) {
		bool lasted = targets->current.ns - finding->since_ns >=
			      persistence_ns(finding, thorough);
		judge->in_doubt |= !lasted;
		if (lasted && finding->tids.len)
			findings->at[kept++] = *finding;
		else
			finding_fini(finding);
	}
	findings->len = kept;
	// The stop that checks an opaque sleeper may yet show it elsewhere.
	vec_each(process, &targets->processes)
		vec_each(thread, &(*process)->active)
			judge->in_doubt |= sleepers_are_opaque() && (*thread)->pending &&
					   thread_is_blocked(*thread);
	vec_sort(findings, compare_findings);
}

static enum verdict decide(const struct judge *judge)
{
	bool alive = judge->progress.has_unread, readable = false, unseen = alive;
	vec_each(process, &judge->search.targets->processes) {
		bool counts = !(*process)->is_bystander && !(*process)->ended;
		alive |= counts;
		readable |= counts && (*process)->readable;
		vec_each(thread, &(*process)->threads)
			unseen |= counts && (*thread)->sleeper.is_unseen;
	}
	enum verdict first = judge->findings.len ? judge->findings.at[0].kind : VERDICT_WAITING;
	if (!alive)
		return VERDICT_EXITED;
	if (first <= VERDICT_ABANDONED_LOCK)
		return first;
	if (judge->progress.moving)
		return VERDICT_RUNNING;
	return (readable && (!unseen || judge->findings.len)) || first < VERDICT_WAITING
		       ? first
		       : VERDICT_UNKNOWN;
}

// What is said of a finding depends on who was looked for, so that is left out.
static uint64_t rough_signature(const struct finding *finding)
{
	return finding_signature(finding) - finding->certainty;
}

void judge_look(struct judge *judge, int64_t tree_cpu_ns, bool thorough)
{
	struct targets *targets = judge->search.targets;

	progress_update(&judge->progress, targets, tree_cpu_ns);
	uint64_t shortages = fd_shortages(FD_FOR_PROC);
	search_and_find(judge, thorough, thorough);
	// Holders that were searched a while ago may have changed, so nothing new is said on their
	// word.
	bool is_new = false;
	vec_each(finding, &judge->findings)
		is_new |= !map_get(&judge->confirmed, rough_signature(finding), 0);
	if (is_new && !thorough)
		search_and_find(judge, true, false);
	// A thread or a holder that could not be read would look as if it were gone.
	bool ran_short = judge->progress.ran_short || fd_shortages(FD_FOR_PROC) != shortages;
	if (ran_short)
		findings_clear(&judge->findings);
	judge->searched_all = is_new || thorough;
	map_fini(&judge->confirmed);
	vec_each(finding, &judge->findings)
		map_put(&judge->confirmed, rough_signature(finding), 0, 1);
	judge->verdict = decide(judge);
	if (ran_short && judge->verdict == VERDICT_WAITING)
		judge->verdict = VERDICT_UNKNOWN;
	vec_each(process, &targets->processes)
		(*process)->progress.ran = false;
}

void judge_fini(struct judge *judge)
{
	progress_fini(&judge->progress);
	findings_clear(&judge->findings);
	map_fini(&judge->confirmed);
}
