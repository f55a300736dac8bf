#include "report/analysis/chain.h"

#include "core/wait.h"
#include "report/analysis/story.h"
#include "report/analysis/tasks.h"

enum {
	MAX_RESTING = 64 // it only bounds the cost
};

static void reach(struct chains *chains, const struct look_thread *seen,
		  const struct look_thread *waiter)
{
	if (!seen || chains->waiters[seen->thread->thread])
		return;
	chains->waiters[seen->thread->thread] = waiter;
	vec_push(&chains->reached, seen);
}

static bool is_root(const struct chains *chains, const struct look_thread *seen)
{
	// An exec starts a new row, whose parent is that of the old one.
	return !same_string(seen->process->role, "holder") &&
	       !chains->main_threads[seen->process->parent];
}

void chains_init(struct chains *chains, const struct look *look)
{
	size_t processes = look->profile->tables[TABLE_PROCESSES].len;
	*chains = (struct chains){ look, must_calloc(processes + 1, sizeof(void *)),
				   .waiters = must_calloc(look->threads.len, sizeof(void *)) };
	vec_each(seen, &look->threads)
		if (seen->sample.thread && (!chains->main_threads[seen->process->process] ||
					    seen->thread->tid == seen->process->pid))
			chains->main_threads[seen->process->process] = seen;
	vec_each(seen, &look->threads)
		if (same_string(seen_kind(look, seen), wait_launcher.word) && seen->sample.thread &&
		    look->threads.at[seen->waits.at->holder_thread].sample.thread)
			chains->main_threads[seen->process->process] =
				&look->threads.at[seen->waits.at->holder_thread];
	vec_each(task, &look->tasks)
		if ((*task)->leads > 0 && look->threads.at[(*task)->thread].sample.thread)
			chains->main_threads[(*task)->process] = &look->threads.at[(*task)->thread];
	for (size_t key = 1; key <= processes; key++) {
		const struct look_thread *seen = chains->main_threads[key];
		if (!seen || !is_root(chains, seen))
			continue;
		vec_push(&chains->roots, seen);
		reach(chains, seen, seen);
	}
	for (size_t i = 0; i < chains->reached.len; i++) {
		const struct look_thread *seen = chains->reached.at[i];
		vec_each(wait, &seen->waits)
			reach(chains, chains_holder(chains, wait), seen);
	}
}

void chains_fini(struct chains *chains)
{
	free((void *)chains->main_threads);
	free((void *)chains->waiters);
	vec_fini(&chains->roots);
	vec_fini(&chains->reached);
}

const struct look_thread *chains_holder(const struct chains *chains, const struct wait_row *wait)
{
	const struct look_thread *seen = &chains->look->threads.at[wait->holder_thread];
	return seen->sample.thread ? seen : chains->main_threads[wait->holder_process];
}

void chains_lead_to(const struct chains *chains, const struct look_thread *seen,
		    struct seen_list *path)
{
	size_t first = path->len;
	for (const struct look_thread *waiter;
	     (waiter = chains->waiters[seen->thread->thread]) && waiter != seen; seen = waiter)
		vec_push(path, waiter);
	for (size_t low = first, high = path->len; low + 1 < high; low++, high--) {
		const struct look_thread *swapped = path->at[low];
		path->at[low] = path->at[high - 1];
		path->at[high - 1] = swapped;
	}
}

void list_parties(const struct look *look, const struct finding_row *finding, struct seen_list *out)
{
	const char *list = finding->threads;
	for (const struct thread_row *thread; (thread = profile_next_thread(look->profile, &list));)
		vec_push(out, &look->threads.at[thread->thread]);
	if (out->len == 1 && !seen_waits_for_someone(out->at[0]) && look_task_in(look, finding))
		out->len = 0;
}

bool seen_list_has(const struct seen_list *list, const struct look_thread *seen)
{
	vec_each(member, list)
		if (*member == seen)
			return true;
	return false;
}

const char *seen_kind(const struct look *look, const struct look_thread *seen)
{
	return seen->waits.len ? profile_object(look->profile, seen->waits.at[0].object)->kind
			       : NULL;
}

bool seen_is_asleep(const struct look *look, const struct look_thread *seen)
{
	return same_string(seen_kind(look, seen), "sleep") ||
	       same_string(seen_kind(look, seen), "signal");
}

// A worker that rests in the user's own code may be waiting for something other than work.
static bool rests_in_own_code(const struct look *look, const struct look_thread *seen)
{
	struct story story = story_of(look->profile, seen->sample.stack);
	return seen_role(seen) == ROLE_WORKER && story.is_users && !story.at[0].is_parents;
}

void list_busy_threads(const struct look *look, const struct process_row *process,
		       bool with_resting, struct seen_list *out)
{
	for (int rests = 0; rests <= with_resting; rests++) {
		vec_each(seen, &look->threads) {
			if (!seen->sample.thread || seen->process != process)
				continue;
			if (seen_is_idle(seen) ? rests && out->len < MAX_RESTING &&
							 rests_in_own_code(look, seen)
					       : seen_is_asleep(look, seen) == rests)
				vec_push(out, seen);
		}
	}
}
