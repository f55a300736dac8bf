#include "diagnose/abandoned.h"

static struct finding *add_finding(struct findings *findings, const struct wait *wait, bool certain)
{
	bool inherited = wait->owner_fate == OWNER_LEFT_BY_FORK;
	struct finding *finding = finding_add(findings, VERDICT_ABANDONED_LOCK,
					      inherited ? "inherited-over-fork" : "owner-exited",
					      certain ? CERTAINTY_PROVED : CERTAINTY_LIKELY);
	wait_describe_object(wait, &finding->summary);
	char owner[32] = "a thread";
	if (wait->owner)
		format_array(owner, "thread %d", wait->owner);
	text_printf(&finding->summary,
		    inherited ? " was inherited over fork while %s of the parent held it"
			      : " was left locked by %s, which has exited",
		    owner);
	return finding;
}

static void find_in_process(const struct inquiry *inquiry, const struct snapshot_process *process)
{
	const struct snapshot *snapshot = inquiry->snapshot;
	const struct snapshot_thread *leader = snapshot_thread(snapshot, process->pid);
	struct findings *findings = inquiry->findings;
	size_t first = findings->len;
	vec_each(thread, &process->threads) {
		const struct wait *wait = &thread->wait;
		bool inherited = wait->owner_fate == OWNER_LEFT_BY_FORK;
		// The thread that forked keeps its locks under a new id, and may yet release them.
		if (wait->owner_fate == OWNER_PRESENT || !is_stuck_waiting(thread) ||
		    (inherited && leader && !is_stuck_waiting(leader)) ||
		    !inquire(inquiry, thread, 0) || thread->check.has_moved)
			continue;
		struct finding *finding = NULL;
		for (size_t i = first; i < findings->len; i++)
			if (waits_share_object(
				    snapshot_thread(snapshot, findings->at[i].tids.at[0]), thread))
				finding = &findings->at[i];
		bool certain = wait->certainty == CERTAINTY_PROVED &&
			       !thread->check.is_by_glimpses && !may_time_out(thread) &&
			       (!inherited || thread == leader);
		finding_add_thread(finding ?: add_finding(findings, wait, certain), thread);
	}
}

void find_abandoned_locks(const struct inquiry *inquiry)
{
	vec_each(process, &inquiry->snapshot->processes)
		find_in_process(inquiry, process);
}
