#include "symbolize/runtimes/go/holders.h"

#include "symbolize/runtimes/go/foresight.h"
#include "symbolize/runtimes/go/reach.h"

enum {
	MAX_STEPS = 4000000, // of all goroutines' code, which take a fifth of a second
	MAX_EDGES = 200000,
	MIN_HOLDERS = 16,
};

// clang-format off
static const struct cause
	undrained = { "undrained-channel", "sends on ", ", and those who would receive from it are stuck too",
		"receive from it while the senders run: wait for them, and close it, in a goroutine of its own; give it room for every send; or let the send select on a stop channel too" },
	unclosed = { "unclosed-channel", "receives from ", ", and whoever would close it waits first",
		"close the channel when the last value has been sent, before waiting for those who range over it" },
	unfed = { "wait-cycle", "receives from ", ", and those who would send on it are stuck too",
		"let one of them do its part before it waits, or select on a context or a timer as well" },
	stuck_select = { "wait-cycle", "selects on ", ", and those at the other side of its channels are stuck too",
		"let one of them do its part before it waits, or select on a context or a timer as well" },
	no_receiver = { "no-receiver", "sends on ", ", and no goroutine is left that would receive from it",
		"see on which path its receiver returned early, or was never started; give the channel room, or select on a context as well" },
	no_sender = { "no-sender", "receives from ", ", and no goroutine is left that would send on it or close it",
		"close it, or send, on every path of whoever feeds it, errors included; and see that this was started" },
	lone_select = { "no-sender", "selects on ", ", and no goroutine is left at the other side of any of its channels",
		"close them, or send, on every path of whoever feeds them, errors included; or select on a context or a timer as well" },
	nil_channel = { "nil-channel", "waits on ", ", which blocks for good",
		"make the channel before it is used, and see that no path sets it to nil first" },
	no_member = { "missing-party", "waits for ", ", and no goroutine is left that would call its Done",
		"call Done on every path, best with defer; add no more than are started; and pass the WaitGroup by pointer" },
	own_member = { "wait-cycle", "waits for ", ", whose Done it would call itself only after that",
		"wait for the group in a goroutine that is no member of it" },
	no_signal = { "lost-wakeup", "waits on ", ", and no goroutine is left that would signal it",
		"test the condition in a loop around Wait, and call Broadcast on every path that changes it, shutdown included" },
	stuck_signal = { "wait-cycle", "waits on ", ", and those who would signal it are stuck too",
		"let one of them do its part before it waits, and test the condition in a loop around Wait" },
	second_read = { "recursive-read", "wants to read ", " a second time, behind a writer that waits for it to end the first",
		"take a read lock only once in a goroutine: have the inner call use the one that is held" },
	no_holder = { "never-released", "wants ", ", and no goroutine is left that would unlock it",
		"unlock it on every path, early returns and recovered panics included, best with defer; and do not copy it while it is locked" };
// clang-format on

struct study {
	struct go *go;
	const struct goroutines *all;
	struct go_verdict *verdicts;
	enum go_reach *reach;
	struct map actors; // from an object and an act that someone needs, to a `struct ids`
	size_t current, waiter_counts[GO_SELECT + 1];
	bool is_partial;
	bool has_listener; // a goroutine waits for the outside
};

// What it takes to end its wait on that target.
struct needs {
	uint64_t address;
	enum go_act first, last;
};

static struct needs needs_of(const struct goroutine *goroutine, const struct go_target *target)
{
	switch (goroutine->wait) {
	case GO_MUTEX:
	case GO_READ_LOCK:
		return (struct needs){ target->address, ACT_RELEASE, ACT_RELEASE };
	case GO_WRITE_LOCK:
		return (struct needs){ target->address + RWMUTEX_READERS, ACT_RELEASE,
				       ACT_RELEASE };
	case GO_GROUP:
		return (struct needs){ target->address, ACT_DONE, ACT_DONE };
	case GO_CONDITION:
		return (struct needs){ target->address, ACT_SIGNAL, ACT_SIGNAL };
	default:
		return target->sends ? (struct needs){ target->address, ACT_RECEIVE, ACT_RECEIVE }
				     : (struct needs){ target->address, ACT_SEND, ACT_CLOSE };
	}
}

static struct ids *actors_of(const struct study *study, uint64_t address, enum go_act act)
{
	return map_get_pointer(&study->actors, address, act);
}

static void note_act(enum go_act act, uint64_t address, void *context)
{
	struct study *study = context;
	struct ids *actors = actors_of(study, address, act);
	if (actors && (!actors->len || vec_last(actors) != (int)study->current))
		vec_push(actors, (int)study->current);
}

static void list_needs(struct study *study)
{
	vec_each(goroutine, study->all) {
		study->waiter_counts[goroutine->wait]++;
		study->has_listener |= !goroutine->shape->is_housekeeping &&
				       (goroutine->wait == GO_NETWORK || goroutine->thread);
		each_target(target, study->all, goroutine) {
			struct needs needs = needs_of(goroutine, target);
			for (enum go_act act = needs.first; act <= needs.last; act++)
				if (!actors_of(study, needs.address, act))
					map_put_pointer(&study->actors, needs.address, act,
							must_calloc(1, sizeof(struct ids)));
		}
	}
}

// The first of each shape comes before the rest, so that a crowd does not use up the steps.
static void find_actors(struct study *study)
{
	struct foresight foresight = { study->go, study->all, note_act, .context = study };
	scoped_vec struct ids rest = { 0 };
	scoped(map_fini) struct map concerned = { 0 };
	vec_each(goroutine, study->all) {
		study->current = (size_t)(goroutine - study->all->at);
		if (goroutine->wait == GO_WRITE_LOCK)
			note_act(ACT_RELEASE, target_of(study->all, goroutine).address, study);
		uint64_t known = map_get(&concerned, (uintptr_t)goroutine->shape, 0);
		if (known > 1)
			vec_push(&rest, (int)study->current);
		if (known || goroutine->shape->is_housekeeping ||
		    (study->is_partial |= foresight.steps > MAX_STEPS))
			continue;
		foresight_follow(&foresight, goroutine);
		map_put(&concerned, (uintptr_t)goroutine->shape, 0, 1 + foresight.was_concerned);
	}
	vec_each(index, &rest)
		if (!(study->is_partial |= foresight.steps > MAX_STEPS))
			foresight_follow(&foresight,
					 &study->all->at[study->current = (size_t)*index]);
	foresight_fini(&foresight);
}

// A ticker's, a timer's or one that is given to signal.Notify.
static bool awaits_runtime(struct go *go, const struct goroutines *all,
			   const struct goroutine *goroutine)
{
	each_target(target, all, goroutine) {
		scoped_text type = { 0 };
		if (goroutine->wait >= GO_RECEIVE && !target->sends &&
		    go_name_type(go, go_channel_at(go, target->address).type, &type) &&
		    (same_string(type.at, "time.Time") || same_string(type.at, "os.Signal")))
			return true;
	}
	return false;
}

static bool is_lost(const struct study *study, int index)
{
	return study->reach[index] == REACH_NONE;
}

// From 0 for one that can go on, to 2 for one that never will.
static int depth_of_wait(const struct study *study, int index)
{
	return awaits_goroutine(&study->all->at[index]) + is_lost(study, index);
}

// A group needs all its members, and a writer all the readers, so the worst of them count. For the
// rest any one will do, so the best count. Returns whether any would do more than close a channel.
static bool choose_holders(const struct study *study, int index)
{
	const struct goroutine *goroutine = &study->all->at[index];
	struct ids *holders = &study->verdicts[index].holders;
	bool needs_all = goroutine->wait == GO_GROUP || goroutine->wait == GO_WRITE_LOCK,
	     does_more = false;
	size_t peers = study->waiter_counts[goroutine->wait],
	       most = MAX((size_t)MIN_HOLDERS, MAX_EDGES / (peers ?: 1));
	int best = -3;
	each_target(target, study->all, goroutine) {
		struct needs needs = needs_of(goroutine, target);
		for (enum go_act act = needs.first; act <= needs.last; act++) {
			const struct ids *actors = actors_of(study, needs.address, act);
			size_t count = MIN(actors->len, 4 * most);
			for (size_t i = 0; i < count; i++) {
				const int *actor = &actors->at[i];
				int rank = depth_of_wait(study, *actor) * (needs_all ? 1 : -1);
				if (rank < best ||
				    (*actor == index && goroutine->wait >= GO_CONDITION))
					continue;
				holders->len = rank > best ? 0 : holders->len;
				best = rank;
				does_more |= act != ACT_CLOSE;
				if (holders->len < most)
					vec_push(holders, *actor);
			}
		}
	}
	return does_more;
}

static const struct cause *cause_with_holders(const struct study *study, int index, bool is_fed)
{
	const struct goroutine *goroutine = &study->all->at[index];
	const struct ids *readers = actors_of(
		study, target_of(study->all, goroutine).address + RWMUTEX_READERS, ACT_RELEASE);
	switch (goroutine->wait) {
	case GO_READ_LOCK:
		return readers && ids_contain(readers, index) ? &second_read : NULL;
	case GO_GROUP:
		return ids_contain(&study->verdicts[index].holders, index) ? &own_member : NULL;
	case GO_CONDITION:
		return &stuck_signal;
	case GO_SEND:
		return &undrained;
	case GO_RECEIVE:
		return is_fed ? &unfed : &unclosed;
	case GO_SELECT:
		return &stuck_select;
	default:
		return NULL;
	}
}

static bool may_wait_for_work(const struct goroutine *goroutine)
{
	return (goroutine->wait == GO_CONDITION || goroutine->wait >= GO_RECEIVE) &&
	       !errand_of(goroutine);
}

bool go_is_bystander(struct go *go, const struct goroutines *all, const struct goroutine *goroutine,
		     const struct go_verdict *verdict)
{
	if (verdict->holders.len || verdict->is_leaked || errand_of(goroutine) ||
	    goroutine->shape->serves_request)
		return false;
	bool stands_by = goroutine->wait == GO_SLEEP || awaits_runtime(go, all, goroutine);
	if (verdict->is_needed)
		return stands_by && goroutine->shape->is_main;
	return stands_by || may_wait_for_work(goroutine) ||
	       (goroutine->wait == GO_NETWORK && !goroutine->writes && all->has_server);
}

// A goroutine that is in a query gives its connection back in time.
static bool is_served(const struct study *study, const struct go_errand *errand)
{
	vec_each(other, study->all)
		if (errand->package && other->shape->has_own_code && errand_of(other) != errand &&
		    starts_with(other->shape->called ?: "", errand->package))
			return true;
	return !errand->cause;
}

static void find_holders_of_errand(const struct study *study, int index, struct map *served)
{
	const struct go_errand *errand = errand_of(&study->all->at[index]);
	struct go_verdict *verdict = &study->verdicts[index];
	if (!map_get(served, (uintptr_t)errand, 0))
		map_put(served, (uintptr_t)errand, 0, 1 + (uint64_t)is_served(study, errand));
	if (map_get(served, (uintptr_t)errand, 0) == 1 &&
	    (is_lost(study, index) || (errand->package && !study->all->has_busy)))
		verdict->certainty = CERTAINTY_POSSIBLE;
}

static void find_holders(const struct study *study, int index)
{
	const struct goroutine *goroutine = &study->all->at[index];
	struct go_verdict *verdict = &study->verdicts[index];
	if (!awaits_goroutine(goroutine) ||
	    (!is_lost(study, index) && awaits_runtime(study->go, study->all, goroutine)))
		return;
	verdict->cause = cause_with_holders(study, index, choose_holders(study, index));
	const struct goroutine *first =
		verdict->holders.len ? &study->all->at[verdict->holders.at[0]] : NULL;
	// Anything that has the channel may yet use it, in code that was not followed. Little is
	// known of a busy goroutine, which is more likely to have a lock than its waiter is.
	bool is_open = wants_lock(goroutine) ? first == goroutine && study->all->has_busy
		       : goroutine->wait == GO_SEND
			       ? study->is_partial || !first || !wants_lock(first)
			       : study->is_partial || may_wait_for_work(goroutine);
	verdict->certainty =
		is_open && !is_lost(study, index) ? CERTAINTY_POSSIBLE : CERTAINTY_LIKELY;
}

static bool is_awaited_in_turn(const struct study *study, int index)
{
	const struct ids *holders = &study->verdicts[index].holders;
	return holders->len && ids_contain(&study->verdicts[holders->at[0]].holders, index);
}

// A server's main goroutine may wait for good on purpose, unless it waits for some that are lost.
// The stages of a pipeline that has been abandoned wait for each other too, but in no cycle.
static bool matters(const struct study *study, int index)
{
	const struct goroutine *goroutine = &study->all->at[index];
	bool has_holders = study->verdicts[index].holders.len;
	if (goroutine->shape->is_main && (!study->all->has_server || goroutine->wait == GO_SEND ||
					  (has_holders && is_lost(study, index))))
		return true;
	return goroutine->shape->serves_request || wants_lock(goroutine) ||
	       ((goroutine->wait == GO_SEND || is_lost(study, index)) &&
		is_awaited_in_turn(study, index));
}

// Those that matter, and all that they depend on.
static void find_needed(const struct study *study)
{
	scoped_vec struct ids pending = { 0 };
	for (int i = 0; i < (int)study->all->len; i++)
		if (matters(study, i))
			vec_push(&pending, i);
	while (pending.len) {
		struct go_verdict *verdict = &study->verdicts[pending.at[--pending.len]];
		for (size_t i = 0; !verdict->is_needed && i < verdict->holders.len; i++)
			vec_push(&pending, verdict->holders.at[i]);
		verdict->is_needed = true;
	}
}

static const struct cause *cause_if_alone(const struct study *study,
					  const struct goroutine *goroutine)
{
	static const struct cause *const causes[] = {
		[GO_MUTEX] = &no_holder,      [GO_READ_LOCK] = &no_holder,
		[GO_WRITE_LOCK] = &no_holder, [GO_GROUP] = &no_member,
		[GO_CONDITION] = &no_signal,  [GO_SEND] = &no_receiver,
		[GO_RECEIVE] = &no_sender,    [GO_SELECT] = &lone_select
	};
	if (errand_of(goroutine))
		return errand_of(goroutine)->cause;
	return target_of(study->all, goroutine).address ? causes[goroutine->wait] : &nil_channel;
}

// Healthy programs leak goroutines, and block their main one on purpose while others serve.
static enum certainty certainty_if_alone(const struct study *study, int index)
{
	const struct goroutine *goroutine = &study->all->at[index];
	bool is_needed = study->verdicts[index].is_needed;
	bool may_mean_it = goroutine->shape->is_in_main_main && may_wait_for_work(goroutine) &&
			   study->has_listener;
	if (is_lost(study, index))
		return is_needed && !may_mean_it ? CERTAINTY_LIKELY : CERTAINTY_POSSIBLE;
	if (wants_lock(goroutine) || errand_of(goroutine) ||
	    (goroutine->wait == GO_SEND && is_needed))
		return study->all->has_busy ? CERTAINTY_NONE : CERTAINTY_POSSIBLE;
	bool may_be_woken = may_mean_it || (study->all->has_server && may_wait_for_work(goroutine));
	return is_needed && study->reach[index] == REACH_GLOBAL && !may_be_woken
		       ? CERTAINTY_POSSIBLE
		       : CERTAINTY_NONE;
}

// Those that wait alone in one place are tied to the first of them, and so make one finding.
static void settle(const struct study *study, int index, struct map *firsts)
{
	const struct goroutine *goroutine = &study->all->at[index];
	struct go_verdict *verdict = &study->verdicts[index];
	bool is_beside_the_point =
		!verdict->is_needed && (may_wait_for_work(goroutine) || goroutine->shape->is_main ||
					is_lost(study, index) || !goroutine->shape->has_own_code);
	if (verdict->certainty && !verdict->holders.len) {
		verdict->certainty = certainty_if_alone(study, index);
		verdict->cause = cause_if_alone(study, goroutine);
		verdict->is_alone = true;
	}
	if (!verdict->certainty || is_beside_the_point) {
		vec_fini(&verdict->holders);
		*verdict = (struct go_verdict){ .is_needed = verdict->is_needed };
	}
	// A context that cannot be cancelled has a nil channel.
	verdict->is_leaked = !verdict->holders.len && is_lost(study, index) &&
			     goroutine->shape->has_own_code && !goroutine->shape->is_main &&
			     target_of(study->all, goroutine).address;
	if (!verdict->is_alone)
		return;
	uint64_t plight = wants_lock(goroutine) ? target_of(study->all, goroutine).address
						: (uintptr_t)goroutine->shape;
	if (!map_get(firsts, plight, verdict->certainty))
		map_put(firsts, plight, verdict->certainty, (uint64_t)index + 1);
	int first = (int)map_get(firsts, plight, verdict->certainty) - 1;
	vec_push(&verdict->holders, first);
	if (first != index)
		vec_push(&study->verdicts[first].holders, index);
}

static bool is_worth_study(const struct goroutines *all, enum task_study study)
{
	vec_each(goroutine, all)
		if (study && awaits_goroutine(goroutine) &&
		    (study == STUDY_ALL || wants_lock(goroutine)))
			return true;
	return false;
}

enum task_study go_find_holders(struct go *go, const struct goroutines *all, enum task_study wanted,
				struct go_verdict *out)
{
	if (!is_worth_study(all, wanted))
		return wanted;
	scoped_free enum go_reach *reach = must_calloc(all->len, sizeof(*reach));
	struct study study = { go, all, out, .reach = reach, .is_partial = all->is_cut_short };
	memory_cache_resize(&go->cache, MANY_LINES);
	list_needs(&study);
	find_actors(&study);
	if (wanted == STUDY_ALL)
		go_find_reach(go, all, reach);
	scoped(map_fini) struct map served = { 0 };
	for (int i = 0; i < (int)all->len; i++) {
		if (errand_of(&all->at[i]))
			find_holders_of_errand(&study, i, &served);
		else
			find_holders(&study, i);
	}
	find_needed(&study);
	scoped(map_fini) struct map firsts = { 0 };
	for (int i = 0; i < (int)all->len; i++)
		settle(&study, i, &firsts);
	size_t position = 0;
	for (struct ids *actors; (actors = map_next_pointer(&study.actors, &position));)
		vec_fini(actors);
	map_fini_freeing(&study.actors);
	memory_cache_resize(&go->cache, FEW_LINES);
	return all->has_busy ? STUDY_NOTHING : wanted;
}
