#include "sampler/collect/lull.h"

#include "diagnose/thresholds.h"
#include "sampler/collect/departures.h"
#include "sampler/collect/holders.h"
#include "sampler/collect/spin.h"

static bool is_plain_look(const struct snapshot *snapshot)
{
	return snapshot->patience == PATIENCE_RECORDING && !snapshot->has_unread_process &&
	       !snapshot->has_gaps && !snapshot->presumes_waits;
}

static bool is_plain_wait(const struct thread *thread)
{
	const struct wait *wait = &thread->seen.wait;
	const struct object_reader *reader = thread->seen.object.reader;
	return !wait->call && !wait->runs_tasks && !wait->schedules && !reader->is_still_wanted &&
	       !(reader->owner && wait->shared);
}

static bool only_works(const struct thread *thread)
{
	return thread->seen.state == STATE_RUNNING && !thread->seen.wait.kind &&
	       is_plain_wait(thread) && !spin_since_ns(thread);
}

// A new sleeper is still followed up: it may be given a name, or its wait a row.
static bool only_sleeps(const struct thread *thread, const struct snapshot_thread *described)
{
	return described->state == STATE_SLEEPING && !described->is_stale && !described->spins &&
	       thread->process->targets->current.ns - thread->seen_ns >= LASTING_NS &&
	       is_plain_wait(thread);
}

static uint64_t mix(uint64_t digest, uint64_t value)
{
	return hash_bytes((uint64_t[]){ digest, value }, 2 * sizeof(uint64_t));
}

static uint64_t digest_of(const struct lull *lull, struct targets *targets)
{
	uint64_t digest = 0;
	vec_each(thread, &lull->lively) {
		const struct wait *wait = &(*thread)->seen.wait;
		const uint64_t facts[] = {
			only_works(*thread),
			(*thread)->stat.caught_signals,
			(uint64_t)wait->owner,
			wait->owner_fate,
			wait->certainty,
			hash_bytes(wait->holders.at, wait->holders.len * sizeof(*wait->holders.at)),
		};
		digest = mix(digest, hash_bytes(facts, sizeof(facts)));
	}
	vec_each(process, &targets->processes)
		digest = mix(digest, departures_loss(*process, !lull->is_moving) != NULL);
	return digest;
}

static bool add_process(struct lull *lull, const struct process *process,
			const struct snapshot_process *described)
{
	// Any further ones are tasks.
	if (!described || described->threads.len != process->threads.len)
		return false;
	for (size_t i = 0; i < process->threads.len; i++) {
		struct thread *thread = process->threads.at[i];
		bool works = thread->seen.state == STATE_RUNNING;
		if (works ? !only_works(thread) : !only_sleeps(thread, &described->threads.at[i]))
			return false;
		if (works || thread->seen.object.reader->owner)
			vec_push(&lull->lively, thread);
		if (thread->seen.wait.kind)
			lull->until_ns = MIN(lull->until_ns, holders_next_search_ns(thread));
	}
	return true;
}

void lull_begin(struct lull *lull, struct targets *targets, const struct snapshot *snapshot)
{
	lull_end(lull);
	if (!is_plain_look(snapshot))
		return;
	*lull = (struct lull){ FOREVER, .is_moving = snapshot->is_moving };
	vec_each(process, &targets->processes) {
		if (!add_process(lull, *process, snapshot_process(snapshot, (*process)->pid))) {
			lull_end(lull);
			return;
		}
	}
	lull->digest = digest_of(lull, targets);
}

// A sleeper that has run may have been frozen, which the source finds out only for a snapshot.
static bool has_stirred(const struct lull *lull, const struct targets *targets)
{
	size_t ran = 0;
	vec_each(process, &targets->processes)
		ran += (*process)->ran_since_look;
	const struct process *last = NULL;
	vec_each(thread, &lull->lively) {
		if ((*thread)->seen.state != STATE_RUNNING || (*thread)->process == last)
			continue;
		last = (*thread)->process;
		ran -= last->ran_since_look;
	}
	return ran;
}

bool lull_holds(const struct lull *lull, struct targets *targets, struct search *search,
		const struct snapshot *known)
{
	if (targets->current.ns >= lull->until_ns || targets->has_news || targets->has_ended ||
	    targets->fatal.tid || !is_plain_look(known) || known->is_moving != lull->is_moving ||
	    has_stirred(lull, targets))
		return false;
	vec_each(thread, &lull->lively)
		holders_follow_owner(search, *thread);
	return digest_of(lull, targets) == lull->digest;
}

void lull_end(struct lull *lull)
{
	vec_fini(&lull->lively);
	lull->until_ns = 0;
}
