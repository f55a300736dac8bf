#include "report/text/waiting_text.h"

#include <inttypes.h>

#include "report/analysis/ranks.h"
#include "report/analysis/story.h"
#include "report/text/task_parties.h"

enum {
	MAX_ROOTS = 3
};

#define TASK_ADVICE                                                                                \
	"see what each task awaits, and whether that can still come: after an error or a closed connection too, and not from a loop that has no end"

#define SERVER_ADVICE                                                                              \
	"if it should have gone on or ended, see whether the request or the order to stop was ever sent, and reaches the thread that waits"

// What to do about a wait for the outside, by its kind. The first that fits is taken.
// clang-format off
static const struct {
	const char *kind, *direction, *advice;
} hints[] = {
	{ "socket", "write", "see why the other end does not read, and give the call a timeout" },
	{ "socket", NULL, "see whether the other end lives and has anything to say, and give the call a timeout" },
	{ "pipe", "write", "see why the other end does not read" },
	{ "pipe", NULL, "see why nobody opens the other end, or open it with O_NONBLOCK" },
	{ "terminal", "write", "its output is stopped by flow control (Ctrl-S, XOFF, CTS) or is not being read: resume it, or turn that off" },
	{ "terminal", NULL, "if it is a prompt, answer it or give it /dev/null as its input; else see why the other end is silent, and give the call a timeout" },
	{ "poll", NULL, "see whether the other ends live and will ever send what is expected, and give the whole operation a deadline" },
	{ "closed-descriptor", NULL, "close() wakes nobody who waits on a descriptor: call shutdown() on it first, or wake the thread through a pipe" },
	{ "file-lock", NULL, "end the process that has the lock, or have it let go sooner" },
	{ "sleep", NULL, "if it polls in a loop, look at what it polls for and who should bring that about, and see that the loop has a limit that works" },
	{ "signal", NULL, "see who is to send a signal, and whether it came before the wait began; if it is meant to wait for good, as `sleep infinity` is, see why its end is waited for" },
};
// clang-format on

static bool has_tasks(const struct look *look, const struct process_row *process)
{
	vec_each(task, &look->tasks)
		if ((*task)->process == process->process)
			return true;
	return false;
}

static const char *hint_for_reader(const struct look_thread *end)
{
	const struct wait_row *wait = end->waits.at;
	if (end->waits.len == 1 && wait->holder_process == end->process->process)
		return "only its own process has the write end, so it gets no end-of-file: close that, or see why it reads this pipe at all";
	if (wait->descriptor == STDIN_FILENO)
		return "if it is not meant to read standard input, see why it does, as for want of a file argument; else give it its input, or /dev/null";
	return "see why the other end neither goes on nor closes it, and give the wait a timeout";
}

static const char *hint_for_rank(const struct object_row *call)
{
	return call->operation == OPERATION_OUTSIDE
		       ? "check that as many ranks were started as the job's size says, and that all reach the same address and port"
		       : "see where the other ranks are: give psamp their launcher, or join the zips of all ranks with `psamp merge`";
}

static const char *hint_for(const struct look *look, const struct look_thread *end)
{
	if (seen_rank_call(look, end))
		return hint_for_rank(seen_rank_call(look, end));
	if (same_string(seen_kind(look, end), "pipe") &&
	    same_string(end->waits.at[0].direction, "read"))
		return hint_for_reader(end);
	if (same_string(seen_kind(look, end), "poll") && has_tasks(look, end->process))
		return TASK_ADVICE;
	for (size_t i = 0; i < ARRAY_SIZE(hints); i++)
		if (same_string(seen_kind(look, end), hints[i].kind) &&
		    (!hints[i].direction ||
		     same_string(hints[i].direction, end->waits.at[0].direction)))
			return hints[i].advice;
	if (seen_class(end) != CLASS_WAKE)
		return NULL;
	return end->waits.at[0].timeout_ns != UNKNOWN
		       ? "if it polls in a loop, look at who should end that, and give the loop a deadline"
		       : "see which thread should wake it, and what keeps that thread from it, or on which path it is left out";
}

// A thread that is joined may not have been told to stop, whatever it waits for.
static const char *hint_for_joined(const struct look *look, const struct look_thread *end)
{
	if (same_string(seen_kind(look, end), "closed-descriptor"))
		return hint_for(look, end);
	return seen_is_asleep(look, end) ||
			       (end->waits.len && end->waits.at[0].timeout_ns != UNKNOWN)
		       ? "see what would end its loop: an order to stop that nobody gave before waiting for it, or something that can no longer come about"
		       : "if it is meant to end now, get it out of that wait before joining it; else see why what it waits for does not come, and give the wait a timeout";
}

static bool has_no_holder(const struct look_thread *seen)
{
	return !seen->waits.len || !seen->waits.at[0].holder_process;
}

// Of several holders, one that has work comes first, and an outsider last.
static int interest_of(const struct look_thread *seen)
{
	return seen_is_outsider(seen)		? 1
	       : seen_is_idle(seen)		? 2
	       : seen_role(seen) == ROLE_SERVER ? 3
						: 4;
}

static void follow(const struct chains *chains, const struct look_thread *seen,
		   struct seen_list *chain)
{
	while (chain->len < MAX_HEADLINE_LINES) {
		vec_push(chain, seen);
		const struct look_thread *next = NULL;
		// Beyond an outsider, or an idle thread, nothing is the target's business.
		bool goes_on = interest_of(seen) == 4;
		vec_each(wait, &seen->waits) {
			const struct look_thread *holder = chains_holder(chains, wait);
			// What another program does with its end of a pipe is its own business.
			if (holder && seen_is_outsider(holder) && wait->class != CLASS_LOCK)
				continue;
			// The thread that stands for its own process may have no part in it.
			if (holder && !wait->holder_thread && holder->process == seen->process &&
			    seen_role(holder) == ROLE_HOUSEKEEPING)
				continue;
			// A shell's youngest child is the one in its foreground.
			bool wins_tie = same_string(seen_kind(chains->look, seen), "child");
			if (goes_on && holder && !seen_list_has(chain, holder) &&
			    (!next || interest_of(holder) + wins_tie > interest_of(next)))
				next = holder;
		}
		if (!next)
			return;
		seen = next;
	}
}

static bool is_on_connection(const struct look_thread *seen)
{
	const char *peer = seen->waits.at[0].peer_endpoint;
	return peer && *peer;
}

// A server's main thread may sleep, or wait for an order to stop, while its threads or its workers
// wait for clients.
static const struct look_thread *find_server(const struct look *look, const struct look_thread *end)
{
	if (seen_role(end) == ROLE_SERVER)
		return end;
	bool only_stands_by =
		seen_is_asleep(look, end) ||
		(same_string(seen_kind(look, end), "poll") && !is_on_connection(end)) ||
		(seen_class(end) == CLASS_WAKE && !same_string(seen_kind(look, end), "future"));
	vec_each(seen, &look->threads)
		if (only_stands_by && seen->sample.thread && seen_role(seen) == ROLE_SERVER &&
		    (seen->process == end->process ||
		     seen->process->parent == end->process->process))
			return seen;
	return NULL;
}

// A server whose client waits for it is not idle.
static bool awaits_answer(const struct look *look, const struct seen_list *chain)
{
	for (size_t i = 0; i + 1 < chain->len; i++)
		if (same_string(seen_kind(look, chain->at[i]), "socket"))
			return true;
	return false;
}

static void add_name(struct text *out, const struct look_thread *seen)
{
	bool is_process = seen->thread->tid == seen->process->pid;
	text_add(out, is_process ? "process " : "thread ");
	write_id(out, seen->thread->tid);
	text_printf(out, " (%s)", (is_process ? seen->process->name : seen->thread->name) ?: "");
}

// A thread that wants a lock of the holder's, or NULL.
static const struct look_thread *find_locked_out(const struct chains *chains,
						 const struct look_thread *holder)
{
	vec_each(seen, &chains->look->threads)
		if (seen->sample.thread && seen != holder && seen_class(seen) == CLASS_LOCK &&
		    !seen_is_idle(seen) && chains_holder(chains, seen->waits.at) == holder)
			return seen;
	return NULL;
}

// For a wait that names nobody: the one other thread that is neither idle nor asleep, or NULL.
static const struct look_thread *find_counterpart(const struct look *look,
						  const struct look_thread *end)
{
	scoped_vec struct seen_list busy = { 0 };
	list_busy_threads(look, end->process, false, &busy);
	bool is_sole = busy.len == 2 && seen_list_has(&busy, end) &&
		       seen_class(end) == CLASS_WAKE && has_no_holder(end);
	return is_sole ? busy.at[busy.at[0] == end] : NULL;
}

// A supervisor sleeps between its looks at a child. NULL unless just one child waits for more than
// time.
static const struct look_thread *find_watched_child(const struct chains *chains,
						    const struct look_thread *end)
{
	const struct look_thread *found = NULL;
	size_t count = 0;
	table_each(process_row, process, &chains->look->profile->tables[TABLE_PROCESSES]) {
		const struct look_thread *child = chains->main_threads[process->process];
		if (!child || process->parent != end->process->process || seen_is_idle(child) ||
		    seen_is_asleep(chains->look, child))
			continue;
		found = child;
		count++;
	}
	return count == 1 && seen_is_asleep(chains->look, end) ? found : NULL;
}

static bool ends_in_joined_thread(const struct seen_list *chain)
{
	const struct look_thread *waiter = chain->len > 1 ? chain->at[chain->len - 2] : NULL;
	return waiter && seen_class(waiter) == CLASS_EXIT &&
	       waiter->process == vec_last(chain)->process;
}

// Returns the advice.
static const char *sum_up(struct text *out, const struct chains *chains,
			  const struct seen_list *chain)
{
	const struct look_thread *end = vec_last(chain), *locked_out = find_locked_out(chains, end);
	text_add(out, "no progress; ");
	bool has_returned = same_string(seen_kind(chains->look, chain->at[0]), "jvm-exit");
	if (has_returned)
		text_add(out, "main has returned, and the JVM");
	else if (chain->at[0]->thread->tid == chain->at[0]->process->pid)
		text_add(out, "the main thread");
	else
		add_name(out, chain->at[0]);
	text_char(out, ' ');
	if (chain->len > 1) {
		text_add(out, "waits for ");
		add_name(out, end);
		text_add(out, ", which ");
	}
	if (locked_out) {
		text_add(out, "holds a lock that ");
		if (locked_out == chain->at[0])
			text_add(out, "it");
		else
			add_name(out, locked_out);
		text_add(out, " needs, while it ");
	}
	text_add(out, look_description(end) ?: "is not seen to wait for anything");
	if (has_returned && !locked_out)
		return "if it should end now, stop that thread, close what started it, or make it a daemon; else see why what it waits for does not come";
	const struct look_thread *child = locked_out ? NULL : find_watched_child(chains, end);
	if (child && look_description(child)) {
		text_add(out, ", and its child, ");
		add_name(out, child);
		text_printf(out, ", %s", look_description(child));
		return hint_for(chains->look, child) ?: hint_for(chains->look, end);
	}
	const struct look_thread *counterpart =
		locked_out ? NULL : find_counterpart(chains->look, end);
	if (counterpart && look_description(counterpart)) {
		text_add(out, "; ");
		add_name(out, counterpart);
		text_printf(out, " could end that, but %s", look_description(counterpart));
		return hint_for(chains->look, counterpart) ?: hint_for(chains->look, end);
	}
	return locked_out
		       ? "do not hold the lock while waiting, above all not for someone who needs it"
	       : ends_in_joined_thread(chain) ? hint_for_joined(chains->look, end)
					      : hint_for(chains->look, end);
}

static const char *sum_up_server(struct text *out, const struct look *look,
				 const struct look_thread *end)
{
	if (has_tasks(look, end->process)) {
		text_add(
			out,
			"no progress; it is either an idle server, or one of its tasks waits in vain");
		return TASK_ADVICE;
	}
	text_add(out, "it looks like an idle server, which waits for clients");
	return SERVER_ADVICE;
}

// Where a wait names nobody, any other thread may be the one to end it, and so may a child.
static void write_others(struct headline *headline, const struct look_thread *end)
{
	const struct look *look = headline->look;
	scoped_vec struct seen_list others = { 0 };
	bool is_within = has_no_holder(end) &&
			 (seen_class(end) == CLASS_WAKE || seen_class(end) == CLASS_LOCK);
	if (seen_is_outsider(end))
		return;
	if (same_string(seen_kind(look, end), "poll"))
		write_other_tasks(headline);
	list_busy_threads(look, end->process, true, &others);
	write_parties(headline, is_within ? "could end that: " : "meanwhile ", &others);
	others.len = 0;
	table_each(process_row, process, &look->profile->tables[TABLE_PROCESSES]) {
		const struct look_thread *child = headline->chains.main_threads[process->process];
		if (child && process->parent == end->process->process && !seen_is_idle(child))
			vec_push(&others, child);
	}
	write_parties(headline, "its child: ", &others);
	write_other_tasks(headline);
}

// Even in a server, a thread that waits for a lock is not idle.
static void write_locked_out(struct headline *headline)
{
	scoped_vec struct seen_list chain = { 0 };
	vec_each(seen, &headline->look->threads)
		if (seen->sample.thread && seen_class(seen) == CLASS_LOCK && !seen_is_idle(seen) &&
		    !seen_is_outsider(seen) && !seen_list_has(&chain, seen))
			follow(&headline->chains, seen, &chain);
	write_parties(headline, "also ", &chain);
}

// What a launcher waits for is beside the point.
static const char *write_waiting_rank(struct headline *headline)
{
	vec_each(seen, &headline->look->threads) {
		const struct object_row *call = seen_rank_call(headline->look, seen);
		if (!seen->sample.thread || !call || seen->process->rank < 0)
			continue;
		scoped_text sentence = { 0 };
		text_printf(&sentence, "no progress; rank %" PRId64, seen->process->rank);
		if (seen->process->world_size > 0)
			text_printf(&sentence, " of %" PRId64, seen->process->world_size);
		text_printf(&sentence, " waits in %s", call->name ?: "a call");
		write_title(headline, "waiting", "", sentence.at);
		write_parties(
			headline, "",
			&(struct seen_list){ &(const struct look_thread *){ seen }, .len = 1 });
		return hint_for_rank(call);
	}
	return NULL;
}

// The chain has come to a process whose threads only lend themselves to its tasks.
static const char *write_waiting_task(struct headline *headline, struct seen_list *chain,
				      const struct task_row *leader)
{
	const struct look *look = headline->look;
	const struct look_thread *end = chain->at[--chain->len];
	scoped_text sentence = { 0 };
	const struct task_row *first = find_telling_task(look, end->process)
					       ?: look_task_with_role(look, end->process,
								      ROLE_SERVER)
						  ? NULL
						  : leader,
			      *last = first ? last_of_task_chain(look, first) : NULL;
	bool serves = !first;
	if (serves) {
		text_add(&sentence, "it looks like an idle server, which waits for clients");
	} else {
		text_printf(&sentence, "no progress; %s ", first->name ?: "");
		if (last != first)
			text_printf(&sentence, "likely waits for %s, which ", last->name ?: "");
		text_add(&sentence, "is in ");
		write_task_activity(&sentence, look, last);
	}
	write_title(headline, "waiting", "", sentence.at);
	write_parties(headline, "", chain);
	write_tasks_of(headline, end->process);
	write_others(headline, end);
	if (first && first->role)
		return "all wait for time, work or a signal; if it should have gone on, see what its loop waits to come about";
	if (last != first)
		return "see what would end that last wait: an order to stop that nobody gave, or a goroutine that has left its other side; a select on a context gives it a way out";
	return serves ? SERVER_ADVICE
		      : "see why what it waits for does not come, and give the wait a deadline, such as a context's or a client's timeout";
}

static bool is_client(const struct look *look, const struct look_thread *seen)
{
	if (seen->waits.len != 1 || !is_on_connection(seen))
		return false;
	const char *port = strrchr(seen->waits.at->endpoint ?: "", ':');
	vec_each(server, &look->threads)
		vec_each(wait, &server->waits)
			if (server != seen && server->process == seen->process &&
			    wait->role == ROLE_SERVER && port &&
			    !(wait->peer_endpoint && *wait->peer_endpoint) &&
			    ends_with(wait->endpoint ?: "", port))
				return false;
	return true;
}

// For a service whose main method has returned: a thread that waits in the user's code for another
// server or another thread, or else the one that waits for clients.
static const struct look_thread *find_stand_in(const struct look *look,
					       const struct look_thread *main)
{
	scoped_vec struct seen_list busy = { 0 };
	list_busy_threads(look, main->process, false, &busy);
	const struct look_thread *server = NULL;
	vec_each(entry, &busy) {
		const struct look_thread *seen = *entry;
		server = !server && seen_role(seen) == ROLE_SERVER ? seen : server;
		if (!seen_role(seen) &&
		    (seen_class(seen) == CLASS_LOCK ||
		     same_string(seen_kind(look, seen), "future") || is_client(look, seen)) &&
		    story_of(look->profile, seen->sample.stack).is_users)
			return seen;
	}
	return server ?: busy.len ? busy.at[0] : main;
}

const char *write_waiting(struct headline *headline)
{
	const struct look *look = headline->look;
	const char *for_rank = write_waiting_rank(headline);
	if (for_rank)
		return for_rank;
	const struct seen_list *roots = &headline->chains.roots;
	if (!roots->len) {
		write_title(headline, "waiting", "", "no progress, and no thread could be seen");
		return NULL;
	}
	scoped_vec struct seen_list chain = { 0 };
	scoped_text sentence = { 0 };
	const struct look_thread *root = roots->at[0];
	bool has_returned = seen_is_idle(root) && seen_class(root) == CLASS_EXIT;
	follow(&headline->chains, has_returned ? find_stand_in(look, root) : root, &chain);
	const struct look_thread *end = vec_last(&chain);
	const struct task_row *leader = look_leading_task(look, end->process);
	if (leader && !leader->thread && end == headline->chains.main_threads[leader->process])
		return write_waiting_task(headline, &chain, leader);
	const struct look_thread *server =
		find_locked_out(&headline->chains, end) || awaits_answer(look, &chain)
			? NULL
			: find_server(look, end);
	const char *advice = server ? sum_up_server(&sentence, look, end)
				    : sum_up(&sentence, &headline->chains, &chain);
	write_title(headline, "waiting", "", sentence.at);
	if (server && server != end)
		vec_push(&chain, server);
	for (size_t i = 1; i < MIN(roots->len, MAX_ROOTS); i++)
		if (!seen_list_has(&chain, roots->at[i]))
			follow(&headline->chains, roots->at[i], &chain);
	write_parties(headline, "", &chain);
	write_locked_out(headline);
	write_others(headline, end);
	if (end->process != roots->at[0]->process)
		write_others(headline, roots->at[0]);
	return advice;
}

const char *write_running(struct headline *headline)
{
	scoped_vec struct seen_list chain = { 0 }, running = { 0 };
	if (headline->chains.roots.len)
		follow(&headline->chains, headline->chains.roots.at[0], &chain);
	vec_each(seen, &headline->look->threads)
		if (seen->sample.thread && seen->sample.state == STATE_RUNNING &&
		    !seen_is_outsider(seen))
			vec_push(&running, seen);
	write_title(
		headline, "running", "",
		"it is busy, with work or in a loop that does not end; a single dump cannot tell which");
	if (chain.len && seen_is_idle(vec_last(&chain)) &&
	    look_leading_task(headline->look, vec_last(&chain)->process))
		chain.len--;
	// A main thread that only sleeps says less than those that run.
	bool only_sleeps = chain.len == 1 && seen_is_asleep(headline->look, chain.at[0]);
	if (!only_sleeps)
		write_parties(headline, "", &chain);
	headline->reserved += MAX_HEADLINE_LINES / 2;
	write_parties(headline, only_sleeps ? "" : "meanwhile ", &running);
	write_parties(headline, "meanwhile ", &chain);
	if (chain.len && vec_last(&chain)->waits.len)
		write_others(headline, vec_last(&chain));
	return "if it should be done by now, see what would end that loop, and whether it handles end-of-file and errors; `psamp attach` shows where the time goes";
}
