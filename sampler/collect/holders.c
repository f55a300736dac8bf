#include "sampler/collect/holders.h"

#include "diagnose/thresholds.h"
#include "sampler/collect/revisits.h"
#include "sampler/collect/rounds.h"
#include "sampler/collect/waits.h"
#include "symbolize/runtimes/runtimes.h"

// Of the wait in one sighting.
struct inquest {
	uint64_t sighting;
	uint64_t revisit; // its key, or 0
	struct searched searched;
	// The wait as it was before it was recalled or refined, from which the next search starts.
	bool is_saved;
	struct wait saved;
	struct wait_object saved_object;
};

static void inquest_fini(void *inquest)
{
	wait_clear(&((struct inquest *)inquest)->saved);
}

static void save_wait(struct inquest *inquest, const struct thread *thread)
{
	wait_copy(&inquest->saved, &thread->seen.wait);
	inquest->saved_object = thread->seen.object;
	inquest->is_saved = true;
}

static void restore_wait(struct inquest *inquest, struct thread *thread)
{
	if (!inquest->is_saved)
		return;
	wait_copy(&thread->seen.wait, &inquest->saved);
	thread->seen.object = inquest->saved_object;
	inquest->is_saved = false;
}

static struct inquest *inquest_of(struct thread *thread)
{
	static const struct part part = { sizeof(struct inquest), inquest_fini };
	struct inquest *inquest = thread_part(thread, &part);
	if (inquest->sighting == thread->sightings)
		return inquest;
	inquest_fini(inquest);
	*inquest = (struct inquest){ thread->sightings, .revisit = revisit_key(thread) };
	if (inquest->revisit) {
		save_wait(inquest, thread);
		revisit_recall(thread, inquest->revisit, &inquest->searched);
	}
	return inquest;
}

static uint64_t token_now(struct thread *thread)
{
	return thread->seen.object.reader->owner(&thread->seen).token;
}

static void find_owner(struct search *search, struct thread *thread, bool due)
{
	struct wait *wait = &thread->seen.wait;
	const struct process *process = thread->process;
	const struct system *system = process->targets->system;
	struct searched *searched = &inquest_of(thread)->searched;
	bool was_searched = searched->token && (wait->shared || wait->owner_fate != OWNER_PRESENT);
	if (!due && (was_searched || wait->holders_are_suspects) &&
	    token_now(thread) == searched->token)
		return;
	uint64_t token = thread_read_owner(thread);
	if (!token || wait_class(wait) == CLASS_EXIT || !(due || was_searched) ||
	    (wait->shared ? !system->find_holders : wait->holders.len))
		return;
	searched->token = token;
	if (wait->shared)
		system->find_holders(search, thread);
	else if (!wait->owner || !system->has_thread(process, wait->owner))
		wait->owner_fate =
			process->stat.has_not_execed && system->predates_fork(process, wait->owner)
				? OWNER_LEFT_BY_FORK
				: OWNER_EXITED;
	// It may have unlocked and exited just now. If it is still the owner afterwards, it did
	// not.
	if (token_now(thread) != token)
		thread_read_owner(thread);
}

// For locks that record no owner: the threads whose stacks show them inside.
static void infer_holders(struct thread *thread)
{
	thread->seen.wait.certainty = CERTAINTY_LIKELY;
	vec_each(other, &thread->process->threads)
		if (!(*other)->ended &&
		    thread->seen.object.reader->is_inside(&(*other)->seen, &thread->seen))
			wait_add_holder(
				&thread->seen.wait,
				(struct holder){ thread->process->pid, .tid = (*other)->tid });
}

static bool may_be_inherited(struct thread *thread)
{
	const struct process *process = thread->process;
	struct process *parent = targets_process(process->targets, process->stat.parent_pid);
	return process->stat.has_not_execed &&
	       (!parent || thread->seen.object.reader->is_in_parent(&thread->seen, &parent->view));
}

// A lock changes hands only if something runs.
static bool may_have_new_owner(const struct thread *thread)
{
	const struct object_reader *reader = thread->seen.object.reader;
	return reader->owner && (thread->seen.wait.shared || thread->process->ran_since_look ||
				 reader->is_still_wanted);
}

void holders_follow_owner(struct search *search, struct thread *thread)
{
	if (may_have_new_owner(thread))
		find_owner(search, thread, false);
}

// Old waits are all searched at the same look, so that the looks between need not visit any.
static int64_t time_of_next_search(int64_t now, int64_t age_ns)
{
	return age_ns < LONGEST_SEARCH_GAP_NS
		       ? now + age_ns
		       : now + LONGEST_SEARCH_GAP_NS - now % LONGEST_SEARCH_GAP_NS;
}

int64_t holders_next_search_ns(struct thread *thread)
{
	return inquest_of(thread)->searched.next_ns;
}

static void search_for(struct search *search, struct thread *thread, int64_t last_look_ns)
{
	struct wait *wait = &thread->seen.wait;
	const struct targets *targets = thread->process->targets;
	struct inquest *inquest = inquest_of(thread);
	int64_t now = targets->current.ns;
	int64_t since_ns = inquest->revisit ? rounds_of(thread).since_ns : thread->seen_ns;
	bool due = last_look_ns == FOREVER ||
		   (since_ns <= last_look_ns && now >= inquest->searched.next_ns);
	if (due) {
		inquest->searched.next_ns = time_of_next_search(now, now - since_ns);
		restore_wait(inquest, thread);
	}
	const struct object_reader *reader = thread->seen.object.reader;
	if (due ? reader->owner != NULL : may_have_new_owner(thread))
		find_owner(search, thread, due);
	if (!due)
		return;
	if (!reader->owner) {
		wait->holders.len = 0;
		wait->may_be_inherited = reader->is_in_parent && may_be_inherited(thread);
		if (reader->is_inside)
			infer_holders(thread);
		else if (!wait->in_memory && targets->system->find_holders)
			targets->system->find_holders(search, thread);
	}
	if (thread->process->readable)
		runtimes_examine(&thread->seen);
	if (thread->process->readable && targets->system->refine) {
		save_wait(inquest, thread);
		inquest->is_saved = targets->system->refine(search, thread);
	}
	if (inquest->revisit)
		revisit_remember(thread, inquest->revisit, inquest->searched);
}

// Lets the runtimes see the process and its threads.
static void introduce(struct process *process)
{
	struct process *parent = targets_process(process->targets, process->stat.parent_pid);
	process->view.parent = parent && !parent->ended && parent->readable ? &parent->view : NULL;
	process->view.is_forked = process->stat.has_not_execed;
	vec_each(thread, &process->threads)
		if (!(*thread)->ended)
			vec_push(&process->view.threads, &(*thread)->seen);
	if (process->readable && !process->ended)
		vec_push(&process->targets->context.processes, &process->view);
}

static void search_process(struct search *search, struct process *process, int64_t last_look_ns)
{
	// What a wait in memory means may depend on what the descriptors of others are.
	scoped_vec VEC(struct thread *) waiters = { 0 };
	for (int in_memory = 0; in_memory <= 1; in_memory++)
		vec_each(thread, &process->threads)
			if ((*thread)->seen.wait.kind && !(*thread)->ended &&
			    (*thread)->seen.wait.in_memory == in_memory)
				vec_push(&waiters, *thread);
	vec_each(thread, &waiters) {
		search_for(search, *thread, last_look_ns);
		vec_each(holder, &(*thread)->seen.wait.holders) {
			struct process *other = targets_process(process->targets, holder->pid);
			if ((!other || other->ended) && search->everyone && search->watch)
				other = search->watch(search->context, holder->pid);
			if (other)
				other->wanted = true;
		}
	}
}

void holders_search(struct targets *targets, struct search *search, int64_t last_look_ns)
{
	vec_each(process, &targets->processes)
		(*process)->wanted = !(*process)->is_bystander;
	targets->context.searches++;
	// A bystander comes after whoever first wanted it.
	for (size_t i = 0, introduced = 0; i < targets->processes.len; i++) {
		while (introduced < targets->processes.len)
			introduce(targets->processes.at[introduced++]);
		if (targets->processes.at[i]->wanted && !targets->processes.at[i]->ended)
			search_process(search, targets->processes.at[i], last_look_ns);
	}
	vec_each(process, &targets->processes)
		vec_fini(&(*process)->view.threads);
	vec_fini(&targets->context.processes);
	parts_fini(&search->parts);
}
