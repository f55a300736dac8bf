#include "report/analysis/rank_groups.h"

#include <signal.h>

#include "report/text/frame_text.h"
#include "symbolize/runtimes/origin.h"

#define DYING_NS (50 * MILLISECOND)

enum {
	SEVERAL = -1,
	MAX_WRAPPERS = 8,
};

struct member {
	int64_t below;			// the rank of its descendants, UNKNOWN or SEVERAL
	const struct process_row *root; // of the rank that it belongs to
	const struct look_thread *main;
};

struct ranks {
	struct rank *at;
	size_t len, cap;
};

static void note_rank_below(struct member *parent, int64_t rank)
{
	if (rank != UNKNOWN)
		parent->below = parent->below == UNKNOWN || parent->below == rank ? rank : SEVERAL;
}

// A process with several ranks below it is their launcher, whatever its own variables say: srun
// gives torchrun a rank too. Other children belong to their parent's rank.
static void find_roots(const struct profile *profile, struct member *members)
{
	size_t count = profile->tables[TABLE_PROCESSES].len;
	for (size_t key = 0; key <= count; key++)
		members[key].below = UNKNOWN;
	for (size_t key = count; key; key--) {
		const struct process_row *process = profile_process(profile, (int64_t)key);
		note_rank_below(&members[process->parent], members[key].below);
		note_rank_below(&members[process->parent], process->rank);
	}
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES]) {
		struct member *member = &members[process->process];
		member->root = members[process->parent].root;
		if (!member->root && process->rank >= 0 && member->below != SEVERAL)
			member->root = process;
	}
}

static bool has_python(const struct profile *profile, int64_t stack)
{
	for (; stack; stack = profile_stack(profile, stack)->parent)
		if (profile_leaf(profile, stack)->kind == FRAME_PYTHON)
			return true;
	return false;
}

// A script that waits for the real program says nothing of where that is.
static const struct look_thread *
past_wrappers(const struct look *look, const struct member *members, const struct look_thread *seen)
{
	for (int depth = 0; seen && seen->waits.len == 1 && depth < MAX_WRAPPERS; depth++) {
		const struct wait_row *wait = &seen->waits.at[0];
		const struct look_thread *child = members[wait->holder_process].main;
		if (!child ||
		    !same_string(profile_object(look->profile, wait->object)->kind, "child") ||
		    has_python(look->profile, seen->sample.stack))
			break;
		seen = child;
	}
	return seen;
}

static int compare_ranks(const void *a, const void *b)
{
	return COMPARE(((const struct rank *)a)->number, ((const struct rank *)b)->number);
}

static bool was_killed(const struct process_row *process)
{
	int64_t status = process->exit_status;
	return status == 128 + SIGTERM || status == 128 + SIGKILL || status == 128 + SIGINT ||
	       status == 128 + SIGHUP;
}

// A launcher or a scheduler signals psamp and its rank at once, so the last look comes too late.
static void find_last_places(const struct profile *profile, struct ranks *ranks)
{
	scoped(map_fini) struct map killed = { 0 };
	vec_each(rank, ranks)
		if (!rank->sample.thread && was_killed(rank->process))
			map_put_pointer(&killed, (uint64_t)rank->process->process, 0, rank);
	if (!killed.len)
		return;
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		const struct thread_row *thread = profile_thread(profile, sample->thread);
		struct rank *rank = map_get_pointer(&killed, (uint64_t)thread->process, 0);
		if (rank && thread->tid == rank->process->pid && sample->unwind != UNWIND_NONE &&
		    sum_ns(sample->time_ns, DYING_NS) <= thread->end_ns) {
			rank->sample = *sample;
			rank->was_killed = true;
		}
	}
}

static void list_ranks(const struct look *look, struct ranks *ranks)
{
	const struct profile *profile = look->profile;
	scoped_free struct member *members =
		must_calloc(profile->tables[TABLE_PROCESSES].len + 1, sizeof(*members));
	find_roots(profile, members);
	vec_each(seen, &look->threads)
		if (seen->sample.thread && (!members[seen->process->process].main ||
					    seen->thread->tid == seen->process->pid))
			members[seen->process->process].main = seen;
	scoped(map_fini) struct map numbers = { 0 };
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES]) {
		const struct member *member = &members[process->process];
		if (!member->root || member->root->pid != process->pid) // an exec keeps the pid
			continue;
		bool added;
		size_t index = map_number(&numbers, (uint64_t)member->root->rank, 0, &added) - 1;
		vec_extend(ranks, index + 1);
		const struct look_thread *seen = past_wrappers(look, members, member->main);
		bool is_dying = seen && was_killed(process) &&
				(seen->thread->tid != seen->process->pid ||
				 seen->sample.unwind == UNWIND_NONE);
		if (!vec_item(ranks, index)->sample.thread)
			ranks->at[index] =
				(struct rank){ .number = member->root->rank,
					       .process = process,
					       .sample = seen && !is_dying
								 ? seen->sample
								 : (struct sample_row){ 0 } };
	}
	find_last_places(profile, ranks);
	vec_sort(ranks, compare_ranks);
}

// Within a library, ranks that wait for the same thing are at different points of its loop. So
// what counts is the program's own stack, and the call that it makes. Returns a hash of those.
static uint64_t locate(const struct look *look, int64_t stack, struct rank_group *place)
{
	const struct profile *profile = look->profile;
	int64_t outside = stack;
	for (int64_t at = stack; at; at = profile_stack(profile, at)->parent) {
		if (frame_origin(profile, profile_leaf(profile, at), false) == ORIGIN_COLLECTIVE) {
			place->call = profile_leaf(profile, at);
			outside = profile_stack(profile, at)->parent;
		}
	}
	place->own = stack_own_frame(profile, outside);
	const struct frame_row *callee = NULL;
	for (; outside && profile_leaf(profile, outside) != place->own;
	     outside = profile_stack(profile, outside)->parent)
		callee = profile_leaf(profile, outside)->kind == FRAME_PYTHON
				 ? profile_leaf(profile, outside)
				 : callee;
	place->call = place->call ?: callee;

	uint64_t hash = place->call ? (uintptr_t)place->call->function : 0;
	bool python = has_python(profile, outside);
	for (; outside; outside = profile_stack(profile, outside)->parent) {
		const struct frame_row *frame = profile_leaf(profile, outside);
		uint64_t parts[] = { hash, (uintptr_t)frame->function, (uint64_t)frame->line };
		// An interpreter's native frames vary with how warm its code is.
		if (!python || frame->kind == FRAME_PYTHON || frame == place->own)
			hash = hash_bytes(parts, sizeof(parts));
	}
	return hash;
}

static int compare_groups(const void *first, const void *second)
{
	const struct rank_group *a = first, *b = second;
	if (a->ranks.len != b->ranks.len)
		return COMPARE(a->ranks.len, b->ranks.len);
	return !a->call != !b->call ? COMPARE(!b->call, !a->call)
				    : compare_ranks(a->ranks.at, b->ranks.at);
}

void rank_groups_init(struct rank_groups *groups, const struct look *look)
{
	scoped_vec struct ranks ranks = { 0 };
	list_ranks(look, &ranks);
	*groups = (struct rank_groups){ .rank_count = ranks.len };
	scoped(map_fini) struct map numbers = { 0 };
	vec_each(rank, &ranks) {
		struct rank_group place = { 0 };
		uint64_t hash = rank->sample.thread ? locate(look, rank->sample.stack, &place)
						    : (uint64_t)rank->process->exit_status;
		bool added;
		size_t number = map_number(&numbers, hash, rank->sample.thread != 0, &added);
		if (added)
			vec_push(groups, place);
		vec_push(&vec_item(groups, number - 1)->ranks, *rank);
		groups->alive_count += rank->sample.thread != 0;
	}
	vec_sort(groups, compare_groups);
}

void rank_groups_fini(struct rank_groups *groups)
{
	vec_each(group, groups)
		vec_fini(&group->ranks);
	vec_fini(groups);
}
