#include "diagnose/abandoned.h"

static struct finding *add_finding(struct findings *findings, const struct snapshot_thread *thread,
				   enum certainty certainty)
{
	const struct wait *wait = &thread->wait;
	bool inherited = wait->owner_fate == OWNER_LEFT_BY_FORK;
	bool is_lock = inherited || wait_class(wait) == CLASS_LOCK;
	struct finding *finding =
		finding_add(findings, is_lock ? VERDICT_ABANDONED_LOCK : VERDICT_WAITING,
			    inherited ? "inherited-over-fork" : "owner-exited", certainty);
	if (wait->cause) {
		finding_blame(finding, thread, wait->cause);
		return finding;
	}
	finding->advice =
		inherited
			? FORK_ADVICE
			: "release it on every way out, errors and cancellation included; between processes, use a robust mutex";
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

// CERTAINTY_NONE if its owner is there, if the thread has moved on, or that is not known yet.
static enum certainty certainty_for(const struct inquiry *inquiry,
				    const struct snapshot_thread *thread)
{
	if (thread->wait.owner_fate == OWNER_PRESENT)
		return CERTAINTY_NONE;
	const struct snapshot_thread *leader =
		snapshot_thread(inquiry->snapshot, thread->process->pid);
	bool inherited = thread->wait.owner_fate == OWNER_LEFT_BY_FORK;
	// The thread that forked keeps its locks under a new id, and may yet release them.
	if (!is_stuck_waiting(thread) || (inherited && leader && !is_stuck_waiting(leader)) ||
	    thread->wait.certainty == CERTAINTY_POSSIBLE)
		return keeps_waiting(thread) ? CERTAINTY_POSSIBLE : CERTAINTY_NONE;
	const struct thread_check *check = inquire(inquiry, thread, 0);
	if (!check->is_done || check->has_moved)
		return CERTAINTY_NONE;
	bool is_proved = thread->wait.certainty == CERTAINTY_PROVED && !check->is_by_glimpses &&
			 !may_time_out(thread) && (!inherited || thread == leader);
	return is_proved ? CERTAINTY_PROVED : CERTAINTY_LIKELY;
}

// Those who may yet give up come last, and get a finding only for a lock that has none.
static void find_in_process(const struct inquiry *inquiry, const struct snapshot_process *process)
{
	struct findings *findings = inquiry->findings;
	size_t first = findings->len;
	for (int are_unsure = 0; are_unsure < 2; are_unsure++) {
		vec_each(thread, &process->threads) {
			enum certainty certainty = certainty_for(inquiry, thread);
			if (!certainty || (certainty == CERTAINTY_POSSIBLE) != are_unsure)
				continue;
			struct finding *finding = NULL;
			for (size_t i = first; i < findings->len; i++)
				if (waits_share_object(snapshot_thread(inquiry->snapshot,
								       findings->at[i].tids.at[0]),
						       thread))
					finding = &findings->at[i];
			if (!finding || !are_unsure || finding->certainty == CERTAINTY_POSSIBLE)
				finding_add_thread(
					finding ?: add_finding(findings, thread, certainty),
					thread);
		}
	}
}

void find_abandoned_locks(const struct inquiry *inquiry)
{
	vec_each(process, &inquiry->snapshot->processes)
		find_in_process(inquiry, process);
}
