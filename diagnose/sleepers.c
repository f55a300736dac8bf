#include "diagnose/sleepers.h"

#define WAKE_ADVICE                                                                                \
	"check what it waits for, and all code that is to bring that about: it may have come before the wait began, be left out after an error, or depend on this very thread, as in a callback"

// clang-format off
static const struct cause
	missed_change = { "lost-wakeup", "sleeps on ", ", whose value has changed, but nobody woke it",
		"wake the sleepers after each change of the value" },
	nobody_left = { "lost-wakeup", "sleeps on ", ", and no thread is left that could wake it", WAKE_ADVICE },
	nobody_wakes = { "lost-wakeup", "sleeps on ", ", and nobody will wake it", WAKE_ADVICE },
	all_asleep = { "lost-wakeup", "sleeps on ", ", and all who could wake it wait too",
		"check what each waits for, and all code that is to bring that about: a thread may have died of an error, a wake-up been missed, or a callback be waiting for its own thread" },
	in_handler = { "signal-handler", "is in a signal handler and waits on ", ", while the code that it interrupted cannot go on", HANDLER_ADVICE },
	stranded_in_exit = { "lost-wakeup", "is exiting and sleeps on ", ", and no thread is left that could wake it",
		"close it explicitly before the program ends: by the time of a destructor or finalizer, background threads may have stopped" },
	joined_sleeper = { "lost-wakeup", "sleeps on ", ", and only those who wait for it to end could wake it",
		"see why it was not told to stop, or missed that: every way of stopping or failing must wake it, under the mutex, and its wait must test for that" },
	idle_worker = { "idle-worker", "has no work and waits on ", ", and only those who wait for it to end could tell it to stop",
		"tell workers to stop, or close their pool, before waiting for them" },
	partner_failed = { "partner-failed", "waits on ", ", and nobody is left to end that",
		"pass a worker's failure on to whoever waits for it, or wait with a timeout and check that it lives" };
// clang-format on

static bool needs_a_thread(const struct snapshot_thread *thread)
{
	return (thread->wait.kind->waker != WAKER_UNKNOWN || thread->wait.cause ||
		thread->wait.role) &&
	       !may_be_woken_by_handler(thread);
}

static const struct snapshot_thread *next_in_chain(const struct knot *knot,
						   const struct snapshot_thread *thread)
{
	vec_each(holder, &thread->wait.holders) {
		const struct snapshot_thread *next = holder_in(knot->snapshot, holder);
		if (knot_has(knot, next))
			return next;
	}
	return NULL;
}

// From the oldest main thread in the knot, through those that it waits for by name.
static void follow_main_thread(const struct knot *knot, struct party_list *chain)
{
	const struct snapshot_thread *thread = NULL;
	vec_each(member, &knot->threads)
		if (!thread && (is_main(*member) || (*member)->leads) &&
		    !(*member)->process->is_bystander && (*member)->wait.role == ROLE_UNKNOWN)
			thread = *member;
	if (thread && thread->wait.kind == &wait_launcher)
		thread = next_in_chain(knot, thread);
	thread = thread && thread->wait.role ? NULL : thread;
	while (thread) {
		vec_push(chain, thread);
		bool names_nobody = thread->wait.holders_are_suspects &&
				    wait_class(&thread->wait) == CLASS_WAKE;
		thread = thread->wait.role || names_nobody ? NULL : next_in_chain(knot, thread);
		vec_each(earlier, chain)
			thread = *earlier == thread ? NULL : thread;
	}
}

static struct finding *add_chain(const struct knot *knot, const struct party_list *chain,
				 const struct snapshot_thread *end, struct findings *findings)
{
	// With no holder to go by, what a signal handler may do is all that is left to doubt.
	bool is_sure = knot->certainty != CERTAINTY_POSSIBLE &&
		       (!knot->is_open_ended || needs_a_thread(end));
	bool is_cycle = !knot->is_open_ended && !knot->idlers.len && !end->wait.role &&
			next_in_chain(knot, end);
	struct finding *finding =
		finding_add(findings, is_cycle ? VERDICT_DEADLOCK : VERDICT_WAITING, NULL,
			    is_sure ? CERTAINTY_LIKELY : CERTAINTY_POSSIBLE);
	vec_each(thread, chain)
		finding_add_thread(finding, *thread);
	finding_add_thread(finding, end);
	return finding;
}

// The last such wait that the main thread depends on, or else any.
static const struct snapshot_thread *find_telling(const struct knot *knot,
						  const struct party_list *chain)
{
	const struct snapshot_thread *found = NULL;
	vec_each(thread, chain)
		found = (*thread)->wait.cause && !(*thread)->wait.role ? *thread : found;
	vec_each(thread, &knot->threads)
		if (!found && (*thread)->wait.cause && !(*thread)->wait.role)
			found = *thread;
	return found;
}

static void explain_by_runtime(const struct knot *knot, const struct party_list *chain,
			       const struct snapshot_thread *telling, struct findings *findings)
{
	struct finding *finding = add_chain(knot, chain, telling, findings);
	vec_each(thread, &knot->threads)
		if ((*thread)->wait.cause == telling->wait.cause || (*thread)->roams_as)
			finding_add_thread(finding, *thread);
	finding_blame(finding, telling, telling->wait.cause);
}

static bool explain_lost_work(const struct knot *knot, struct findings *findings)
{
	const struct snapshot_thread *waiter = knot->threads.at[0];
	if (knot->threads.len > 1 || !waiter->wait.cause_if_idle ||
	    knot->idlers.len != waiter->wait.holders.len)
		return false;
	finding_blame(finding_add(findings, VERDICT_WAITING, NULL, knot->certainty), waiter,
		      waiter->wait.cause_if_idle);
	return true;
}

static const struct snapshot_thread *find_exiting(const struct party_list *chain)
{
	vec_each(thread, chain)
		if ((*thread)->wait.is_in_exit && wait_class(&(*thread)->wait) == CLASS_EXIT)
			return *thread;
	return NULL;
}

static void explain_exit(const struct knot *knot, const struct party_list *chain,
			 const struct snapshot_thread *exiting, struct findings *findings)
{
	struct finding *finding = add_chain(knot, chain, vec_last(chain), findings);
	const struct snapshot_thread *first = next_in_chain(knot, exiting);
	vec_each(holder, &exiting->wait.holders) {
		const struct snapshot_thread *awaited = holder_in(knot->snapshot, holder);
		if (awaited)
			finding_add_thread(finding, awaited);
		first = first ?: awaited;
	}
	finding->cause = "exit-waits-for-worker";
	finding->advice =
		"stop or close it on every path before the program ends, or make it a daemon";
	text_printf(&finding->summary, "process %d is exiting, and waits for ",
		    exiting->process->pid);
	describe_party(first ?: exiting, &finding->summary);
	text_add(&finding->summary, ", which nobody has told to stop");
}

// Then the chain goes on through it, and the report follows that.
static bool awaits_outside(const struct snapshot_thread *bystander)
{
	const struct wait *wait = &bystander->wait;
	return wait->kind && wait->kind != &wait_sleep && wait->kind != &wait_signal &&
	       wait_class(wait) != CLASS_WAKE && wait_class(wait) != CLASS_IDLE;
}

static bool bystanders_await_outside(const struct knot *knot)
{
	vec_each(bystander, &knot->bystanders)
		if (awaits_outside(*bystander))
			return true;
	return false;
}

static bool holder_awaits_outside(const struct knot *knot, const struct snapshot_thread *thread)
{
	vec_each(holder, &thread->wait.holders)
		vec_each(bystander, &knot->bystanders)
			if (holder->tid == (*bystander)->tid && awaits_outside(*bystander))
				return true;
	return false;
}

static bool is_one_of_a_pool(const struct knot *knot, const struct snapshot_thread *thread)
{
	vec_each(other, &knot->threads)
		if (*other != thread && waits_share_object(*other, thread))
			return !thread->wait.kind->is_never_idle;
	return false;
}

static const struct snapshot_thread *find_never_idle(const struct knot *knot)
{
	const struct snapshot_thread *found = NULL;
	vec_each(thread, &knot->threads)
		found = (*thread)->wait.kind->is_never_idle ? *thread : found;
	return found;
}

static bool explain_missed_change(const struct knot *knot, struct findings *findings)
{
	vec_each(entry, &knot->threads) {
		const struct snapshot_thread *thread = *entry;
		if (knot->certainty == CERTAINTY_POSSIBLE || thread->wait.kind != &wait_futex ||
		    (thread->check.is_done && !thread->check.word_changed))
			continue;
		finding_blame(finding_add(findings, VERDICT_WAITING, NULL, CERTAINTY_LIKELY),
			      thread, &missed_change);
		return true;
	}
	return false;
}

static void list_company(const struct knot *knot, const struct snapshot_thread *end,
			 struct party_list *company)
{
	vec_each(other, &knot->threads)
		if (*other != end && wait_class(&(*other)->wait) == CLASS_WAKE &&
		    !(*other)->wait.role && !(*other)->wait.runs_tasks)
			vec_push(company, *other);
}

static const struct cause *why_unwoken(const struct knot *knot, const struct snapshot_thread *end,
				       bool is_joined, bool has_company)
{
	bool has_loss = end->process->loss;
	if (end->is_in_handler)
		return &in_handler;
	if (end->wait.role || (is_joined && end->wait.kind->brings_work && !has_loss))
		return &idle_worker;
	if (has_loss || is_joined)
		return has_loss ? &partner_failed : &joined_sleeper;
	if (knot->bystanders.len)
		return &nobody_wakes;
	return has_company ? &all_asleep : end->wait.is_in_exit ? &stranded_in_exit : &nobody_left;
}

static void explain_unwoken(const struct knot *knot, const struct party_list *chain,
			    struct findings *findings)
{
	const struct snapshot_thread *end = chain->len ? vec_last(chain) : find_never_idle(knot);
	bool is_joined = chain->len > 1 && !chain->at[chain->len - 2]->wait.runs_tasks;
	if (!end || class_in_knot(end) != CLASS_WAKE ||
	    (!end->process->loss && bystanders_await_outside(knot)))
		return;
	struct finding *finding = add_chain(knot, chain, end, findings);
	if (chain->len == 1 && is_one_of_a_pool(knot, end))
		finding->certainty = CERTAINTY_POSSIBLE;
	vec_each(thread, &knot->threads)
		if ((*thread)->wait.kind->is_never_idle)
			finding_add_thread(finding, *thread);
	scoped_vec struct party_list company = { 0 };
	list_company(knot, end, &company);
	const struct cause *cause = why_unwoken(knot, end, is_joined, company.len);
	finding_blame(finding, end, cause);
	// The main thread may only be behind it.
	if (cause == &all_asleep && company.len == 1) {
		text_add(&finding->summary, ": ");
		describe_wait_briefly(company.at[0], &finding->summary);
	}
}

void explain_sleepers(const struct knot *knot, struct findings *findings)
{
	if (explain_missed_change(knot, findings))
		return;
	scoped_vec struct party_list chain = { 0 };
	follow_main_thread(knot, &chain);
	if (explain_lost_work(knot, findings))
		return;
	const struct snapshot_thread *telling = find_telling(knot, &chain),
				     *exiting = find_exiting(&chain);
	if (exiting && (!telling || !telling->wait.holders.len))
		explain_exit(knot, &chain, exiting, findings);
	else if (telling && !holder_awaits_outside(knot, telling))
		explain_by_runtime(knot, &chain, telling, findings);
	else
		explain_unwoken(knot, &chain, findings);
}
