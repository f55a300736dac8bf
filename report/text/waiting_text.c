#include "report/text/waiting_text.h"

enum {
	MAX_ROOTS = 3
};

// What to do about a wait for the outside, by its kind.
static const struct {
	const char *kind, *advice;
} hints[] = {
	{ "socket",
	  "see whether the other end lives and has anything to say, and give the call a timeout" },
	{ "pipe",
	  "see why the other end neither goes on nor closes it; for standard input, give it a file or /dev/null" },
	{ "terminal", "answer it, or give it a file or /dev/null as its input" },
	{ "poll",
	  "see whether the other ends live and have anything to say, and give the wait a timeout" },
	{ "file-lock", "end the process that has the lock, or have it let go sooner" },
	{ "sleep",
	  "if it polls in a loop, look at what it polls for and who should bring that about, and give the loop a deadline" },
	{ "signal", "see who is to send that signal, and whether it came before the wait began" },
};

static const char *hint_for(const struct look *look, const struct look_thread *end)
{
	for (size_t i = 0; i < ARRAY_SIZE(hints); i++)
		if (same_string(seen_kind(look, end), hints[i].kind))
			return hints[i].advice;
	return seen_class(end) == CLASS_WAKE && end->waits.at[0].timeout_ns != UNKNOWN
		       ? "if it polls in a loop, look at who should end that, and give the loop a deadline"
		       : NULL;
}

static bool is_asleep(const struct look *look, const struct look_thread *seen)
{
	return same_string(seen_kind(look, seen), "sleep") ||
	       same_string(seen_kind(look, seen), "signal");
}

static bool has_no_holder(const struct look_thread *seen)
{
	return !seen->waits.len || !seen->waits.at[0].holder_process;
}

// Of several holders, one that has work comes first, and an outsider last.
static int interest_of(const struct look_thread *seen)
{
	return same_string(seen->process->role, "holder") ? 1
	       : seen_is_idle(seen)			  ? 2
	       : seen_role(seen) == ROLE_SERVER		  ? 3
							  : 4;
}

static void follow(const struct chains *chains, const struct look_thread *seen,
		   struct seen_list *chain)
{
	while (seen && chain->len < MAX_HEADLINE_LINES) {
		vec_push(chain, seen);
		const struct look_thread *next = NULL;
		// Beyond an outsider, or an idle thread, nothing is the target's business.
		bool goes_on = interest_of(seen) == 4;
		vec_each(wait, &seen->waits) {
			const struct look_thread *holder = chains_holder(chains, wait);
			if (goes_on && holder && !seen_list_has(chain, holder) &&
			    (!next || interest_of(holder) > interest_of(next)))
				next = holder;
		}
		seen = next;
	}
}

// Those of the same process, with the ones that wait for more than time first.
static void list_others(const struct look *look, const struct look_thread *end,
			struct seen_list *others)
{
	for (int asleep = 0; asleep < 2; asleep++)
		vec_each(seen, &look->threads)
			if (seen->sample.thread && seen->process == end->process && seen != end &&
			    !seen_is_idle(seen) && is_asleep(look, seen) == asleep)
				vec_push(others, seen);
}

// A server's main thread may sleep, or wait for an order to stop, while its threads or its workers
// wait for clients.
static const struct look_thread *find_server(const struct look *look, const struct look_thread *end)
{
	if (seen_role(end) == ROLE_SERVER)
		return end;
	bool only_stands_by =
		is_asleep(look, end) || same_string(seen_kind(look, end), "poll") ||
		(seen_class(end) == CLASS_WAKE && !same_string(seen_kind(look, end), "future"));
	vec_each(seen, &look->threads)
		if (only_stands_by && seen->sample.thread && seen_role(seen) == ROLE_SERVER &&
		    (seen->process == end->process ||
		     seen->process->parent == end->process->process))
			return seen;
	return NULL;
}

static void add_name(struct text *out, const struct look_thread *seen,
		     const struct seen_list *chain)
{
	if (seen == chain->at[0]) {
		text_add(out, "the main thread");
		return;
	}
	bool is_process = seen->thread->tid == seen->process->pid;
	text_add(out, is_process ? "process " : "thread ");
	write_id(out, seen->thread->tid);
	text_printf(out, " (%s)", (is_process ? seen->process->name : seen->thread->name) ?: "");
}

// Returns the advice.
static const char *sum_up(struct text *out, const struct look *look, const struct seen_list *chain)
{
	const struct look_thread *end = vec_last(chain),
				 *waiter = chain->len > 1 ? chain->at[chain->len - 2] : NULL;
	bool holds_lock = waiter && seen_class(waiter) == CLASS_LOCK;
	// What another program does with its end of a pipe or socket is its own business.
	if (waiter && !holds_lock && same_string(end->process->role, "holder"))
		end = waiter;
	text_add(out, "no progress; ");
	if (end != chain->at[0]) {
		text_add(out, "the main thread waits for ");
		add_name(out, end, chain);
		text_add(out, holds_lock ? ", which holds a lock while it " : ", which ");
	} else {
		text_add(out, "the main thread ");
	}
	text_add(out, look_description(end) ?: "is not seen to wait for anything");
	return holds_lock
		       ? "do not hold the lock across that wait, or see why the wait does not end"
		       : hint_for(look, end);
}

// For a wait that names nobody.
static void write_others(struct headline *headline, const struct look_thread *end)
{
	scoped_vec struct seen_list others = { 0 };
	bool is_within = seen_class(end) == CLASS_WAKE || seen_class(end) == CLASS_LOCK ||
			 is_asleep(headline->look, end);
	if (same_string(end->process->role, "holder"))
		return;
	if (same_string(seen_kind(headline->look, end), "poll"))
		write_task_parties(headline, 0, end->process);
	if (is_within && has_no_holder(end))
		list_others(headline->look, end, &others);
	write_parties(headline,
		      is_asleep(headline->look, end) ? "meanwhile " : "could end that: ", &others);
	// A loop that sleeps may be watching its children.
	others.len = 0;
	table_each(process_row, process, &headline->look->profile->tables[TABLE_PROCESSES]) {
		const struct look_thread *child = headline->chains.main_threads[process->process];
		if (child && process->parent == end->process->process && has_no_holder(end) &&
		    !seen_is_idle(child))
			vec_push(&others, child);
	}
	write_parties(headline, "its child: ", &others);
}

const char *write_waiting(struct headline *headline)
{
	const struct look *look = headline->look;
	const struct seen_list *roots = &headline->chains.roots;
	if (!roots->len) {
		write_title(headline, "waiting", "", "no progress, and no thread could be seen");
		return NULL;
	}
	scoped_vec struct seen_list chain = { 0 };
	scoped_text sentence = { 0 };
	follow(&headline->chains, roots->at[0], &chain);
	const struct look_thread *end = vec_last(&chain), *server = find_server(look, end);
	bool has_lock = false;
	vec_each(seen, &chain)
		has_lock |= seen_class(*seen) == CLASS_LOCK;
	const char *advice = sum_up(&sentence, look, &chain);
	if (server && !has_lock) {
		write_title(headline, "waiting", "",
			    "it looks like an idle server, which waits for clients");
		if (server != end)
			vec_push(&chain, server);
		advice = NULL;
	} else {
		write_title(headline, "waiting", "", sentence.at);
	}
	for (size_t i = 1; i < MIN(roots->len, MAX_ROOTS); i++)
		if (!seen_list_has(&chain, roots->at[i]))
			follow(&headline->chains, roots->at[i], &chain);
	write_parties(headline, "", &chain);
	// A server may have a request that is stuck.
	chain.len = 0;
	vec_each(seen, &look->threads)
		if (seen->sample.thread && seen_class(seen) == CLASS_LOCK && !seen_is_idle(seen) &&
		    !same_string(seen->process->role, "holder") && chain.len < MAX_HEADLINE_LINES)
			follow(&headline->chains, seen, &chain);
	write_others(headline, end);
	write_parties(headline, "also ", &chain);
	return advice;
}
