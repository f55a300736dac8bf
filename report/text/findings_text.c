// The head of every text report: the answer, in a few lines.
#include <inttypes.h>

#include "core/verdict.h"
#include "report/analysis/ranks.h"
#include "report/text/departures_text.h"
#include "report/text/look_text.h"
#include "report/text/ranks.h"
#include "report/text/task_parties.h"
#include "report/text/waiting_text.h"

enum {
	MAX_PATH = 3,	       // threads between a main thread and a finding
	LINES_PER_FINDING = 7, // kept for each of the next two, as two parties need that
	MAX_DEPARTURES = 3
};

static void write_advice(struct headline *headline, const char *label, const char *advice)
{
	if (!advice || !headline_room(headline))
		return;
	text_printf(headline->out, "  %s: ", label);
	text_printable(headline->out, advice);
	text_add(
		headline->out,
		headline->has_stand_in
			? ". If one of the other threads above should do it, see what keeps that one.\n"
			: ".\n");
	headline->has_stand_in = false;
}

// The way from the top of the tree to the finding. Where a wait on it names nobody, the way goes on
// from the main thread of the party's process, and of each process above that.
static void find_path(const struct chains *chains, const struct seen_list *parties,
		      struct seen_list *path)
{
	const struct look_thread *nearest = NULL;
	scoped(map_fini) struct map is_party = { 0 };
	vec_each(seen, parties)
		map_put(&is_party, (uintptr_t)*seen, 0, 1);
	vec_each(seen, &chains->reached)
		nearest = !nearest && map_get(&is_party, (uintptr_t)*seen, 0) ? *seen : nearest;
	if (nearest) {
		chains_lead_to(chains, nearest, path);
		return;
	}
	for (const struct process_row *process = parties->len ? parties->at[0]->process : NULL;
	     process; process = process->parent < process->process
					? profile_process(chains->look->profile, process->parent)
					: NULL) {
		const struct look_thread *main = chains->main_threads[process->process];
		if (main && !seen_is_idle(main))
			vec_push(path, main);
	}
}

// Those that want a lock of a party's, or of one that does, and so on.
static void find_queued(const struct chains *chains, struct seen_list *stuck,
			struct seen_list *queued)
{
	scoped(map_fini) struct map is_stuck = { 0 };
	vec_each(seen, stuck)
		map_put(&is_stuck, (uintptr_t)*seen, 0, 1);
	for (size_t before = SIZE_MAX, passes = 0; before != queued->len && passes < 100;
	     passes++) {
		before = queued->len;
		vec_each(seen, &chains->look->threads) {
			bool is_behind = seen->sample.thread && seen_waits_for_someone(seen) &&
					 !map_get(&is_stuck, (uintptr_t)seen, 0);
			// Any thread of its own process may serve it, and not just the main one.
			vec_each(wait, &seen->waits)
				is_behind &=
					(wait->holder_thread ||
					 wait->holder_process != seen->process->process) &&
					map_get(&is_stuck, (uintptr_t)chains_holder(chains, wait),
						0) != 0;
			if (!is_behind)
				continue;
			map_put(&is_stuck, (uintptr_t)seen, 0, 1);
			vec_push(queued, seen);
		}
	}
}

// As where a pipe is kept open by a process that waits for nothing in the finding.
static void write_holders_beyond(struct headline *headline, const struct seen_list *parties)
{
	scoped_vec struct seen_list holders = { 0 };
	vec_each(seen, parties) {
		vec_each(wait, &(*seen)->waits) {
			const struct look_thread *holder = chains_holder(&headline->chains, wait);
			if (holder && holder->process != (*seen)->process &&
			    seen_role(holder) != ROLE_HOUSEKEEPING && holders.len < MAX_PATH &&
			    !seen_list_has(&holders, holder))
				vec_push(&holders, holder);
		}
	}
	bool all_idle = true;
	vec_each(holder, &holders)
		all_idle &= seen_is_idle(*holder);
	write_parties(headline, all_idle ? "idle: " : "", &holders);
}

static void write_briefly(struct headline *headline, const char *before,
			  const struct seen_list *threads)
{
	size_t reserved = headline->reserved;
	headline->reserved +=
		headline_room(headline) - MIN(headline_room(headline), LINES_PER_FINDING);
	write_parties(headline, before, threads);
	headline->reserved = reserved;
}

static void write_those_behind(struct headline *headline, struct seen_list *parties)
{
	scoped_vec struct seen_list path = { 0 }, queued = { 0 }, above = { 0 };
	find_path(&headline->chains, parties, &path);
	bool is_reached = false;
	vec_each(seen, parties)
		is_reached |= headline->chains.waiters[(*seen)->thread->thread] != NULL;
	// The nearest are the user's own, and the rest are shells and launchers.
	for (size_t i = 0; i < MIN(path.len, MAX_PATH); i++)
		vec_push(is_reached ? &queued : &above, path.at[is_reached ? path.len - 1 - i : i]);
	write_parties(headline, "stuck behind that: ", &queued);
	write_parties(headline, "meanwhile ", &above);
	queued.len = 0;
	find_queued(&headline->chains, parties, &queued);
	write_briefly(headline, "stuck behind that: ", &queued);
}

// The process whose other threads should have ended the wait, or NULL.
static const struct process_row *counterparts_of(const struct look *look,
						 const struct look_thread *seen, bool is_unsure)
{
	if (!seen->waits.len || !seen_waits_for_someone(seen))
		return NULL;
	const struct wait_row *wait = seen->waits.at;
	if (wait->class == CLASS_DATA && wait->holder_process && !wait->holder_thread)
		return profile_process(look->profile, wait->holder_process);
	return is_unsure || (!wait->holder_thread && wait->class != CLASS_EXIT) ? seen->process
										: NULL;
}

static void write_counterparts(struct headline *headline, const struct seen_list *parties,
			       bool is_unsure)
{
	scoped_vec struct seen_list others = { 0 };
	scoped(map_fini) struct map listed = { 0 };
	vec_each(seen, parties) {
		const struct process_row *process =
			counterparts_of(headline->look, *seen, is_unsure);
		bool is_new = false;
		if (process && listed.len < MAX_PATH && !same_string(process->role, "holder"))
			map_number(&listed, (uint64_t)process->process, 0, &is_new);
		if (is_new)
			list_busy_threads(headline->look, process, true, &others);
	}
	size_t told = headline->told.len;
	write_briefly(headline, "meanwhile ", &others);
	headline->has_stand_in = is_unsure && parties->len && headline->told.len > told &&
				 seen_class(parties->at[0]) != CLASS_LOCK;
}

// All ranks, once, and then what those of the finding wait for that are in no call. False if there
// is only one rank.
static bool write_rank_parties(struct headline *headline, const struct seen_list *parties)
{
	size_t before = headline->out->len;
	if (!headline->has_told_of_ranks)
		write_ranks(headline->out, headline->look);
	headline->has_told_of_ranks |= headline->out->len > before;
	if (!headline->has_told_of_ranks)
		return false;
	scoped_vec struct seen_list others = { 0 };
	vec_each(seen, parties)
		if ((*seen)->waits.len && !seen_rank_call(headline->look, *seen))
			vec_push(&others, *seen);
	headline->reserved++;
	write_briefly(headline, "", &others);
	headline->reserved--;
	return true;
}

static void write_finding(struct headline *headline, const struct finding_row *finding)
{
	const struct look *look = headline->look;
	write_title(headline, finding->kind, certainty_words[finding->certainty], finding->summary);
	scoped_vec struct seen_list parties = { 0 };
	list_parties(look, finding, &parties);
	if (finding_is_of_ranks(look, finding) && write_rank_parties(headline, &parties))
		return;
	headline->reserved += finding->advice != NULL;
	write_task_parties(headline, finding->finding, NULL);
	write_parties(headline, "", &parties);
	if (!same_string(finding->kind, "crash"))
		write_those_behind(headline, &parties);
	write_holders_beyond(headline, &parties);
	write_counterparts(headline, &parties, finding->certainty == CERTAINTY_POSSIBLE);
	if (finding->certainty != CERTAINTY_PROVED)
		write_other_tasks(headline);
	const struct task_row *task = look_task_in(look, finding);
	if (task)
		write_tasks_of(headline, profile_process(look->profile, task->process));
	headline->reserved -= finding->advice != NULL;
}

// Each of a thousand ranks or workers may have the same, in the same place.
static bool is_alike(const struct look *look, const struct finding_row *a,
		     const struct finding_row *b)
{
	const char *a_list = a->threads, *b_list = b->threads;
	const struct thread_row *first = profile_next_thread(look->profile, &a_list),
				*second = profile_next_thread(look->profile, &b_list);
	if (a->kind != b->kind || a->cause != b->cause || a->certainty != b->certainty)
		return false;
	const struct task_row *a_task = look_task_in(look, a), *b_task = look_task_in(look, b);
	if (a_task && b_task)
		return a_task->stack == b_task->stack;
	return first && second &&
	       (same_string(profile_meta(look->profile, "mode"), "merge") ||
		look->threads.at[first->thread].sample.stack ==
			look->threads.at[second->thread].sample.stack);
}

// Returns the advice of the last one, which has a line kept for it.
static const char *write_each_finding(struct headline *headline)
{
	const struct look *look = headline->look;
	scoped_vec VEC(const struct finding_row *) distinct = { 0 };
	size_t count = look->findings.len;
	vec_each(finding, &look->findings) {
		bool is_said = finding_is_explained(look, *finding);
		count -= is_said;
		bool is_new = distinct.len < MAX_HEADLINE_LINES && !is_said;
		vec_each(earlier, &distinct)
			is_new &= !is_alike(look, *earlier, *finding);
		if (is_new)
			vec_push(&distinct, *finding);
	}
	size_t reserved = headline->reserved, shown = 0;
	const char *advice = NULL;
	for (size_t i = 0; i < distinct.len; i++) {
		headline->reserved = reserved + (count > 1);
		if (headline_room(headline) <= LINES_PER_FINDING / 2 + 1 &&
		    !finding_compares_ranks(distinct.at[i]))
			continue;
		if (i + 1 < distinct.len &&
		    headline_room(headline) >= 2 * (size_t)LINES_PER_FINDING)
			headline->reserved += LINES_PER_FINDING;
		write_advice(headline, "Usual fix", advice);
		write_finding(headline, distinct.at[i]);
		advice = distinct.at[i]->advice;
		shown++;
	}
	headline->reserved = reserved;
	if (shown < count)
		text_printf(headline->out, "  and %zu more %s, in findings.csv and in --json\n",
			    count - shown, shown == distinct.len ? "such" : "findings");
	return advice;
}

static bool is_sure_death(const struct finding_row *finding)
{
	return verdict_named(finding->kind) == FINDING_DEAD_RANK &&
	       finding->certainty != CERTAINTY_POSSIBLE;
}

// Those who have ended are part of a hang's story, and of no other.
static bool tells_of_hang(const struct look *look)
{
	const struct finding_row *first = look->findings.len ? look->findings.at[0] : NULL;
	if (first && is_sure_death(first))
		return false;
	return same_string(profile_meta(look->profile, "verdict"), "waiting") ||
	       (first && verdict_named(first->kind) <= VERDICT_WAITING);
}

// Keeps room for what the headline ends with.
static void begin(struct headline *headline, struct text *out, const struct look *look, bool colour)
{
	headline_init(headline, out, look, colour);
	table_each(process_row, process, &look->profile->tables[TABLE_PROCESSES])
		headline->reserved |= process->test != NULL;
	scoped_text departures = { 0 };
	if (tells_of_hang(look))
		headline->reserved += write_departures(&departures, look, MAX_DEPARTURES);
}

static void end(struct headline *headline, const char *label, const char *advice)
{
	headline->reserved = advice != NULL;
	write_running_tests(headline);
	if (tells_of_hang(headline->look))
		write_departures(headline->out, headline->look,
				 MIN(headline_room(headline), MAX_DEPARTURES));
	headline->reserved = 0;
	write_advice(headline, label, advice);
}

void write_findings(struct text *out, const struct look *look, bool colour)
{
	scoped(headline_fini) struct headline headline;
	begin(&headline, out, look, colour);
	end(&headline, "Usual fix", write_each_finding(&headline));
}

static void describe_verdict(const struct look *look, struct text *out)
{
	const char *verdict = profile_meta(look->profile, "verdict");
	int64_t status = profile_meta_integer(look->profile, "exit_status");
	bool is_core = same_string(profile_meta(look->profile, "mode"), "core");
	bool found_nothing = same_string(verdict, "waiting") || same_string(verdict, "unknown");
	bool is_cut_short = false;
	table_each(diagnostic_row, note, &look->profile->tables[TABLE_DIAGNOSTICS]) {
		if (found_nothing && same_string(note->code, "out-of-descriptors") && !out->len)
			text_add(out, note->message ?: "");
		is_cut_short |= same_string(note->code, "partial-recording");
	}
	if (out->len)
		return;
	if (same_string(verdict, "running"))
		text_add(out, is_core ? "a thread was at work when the core was written"
				      : "it is making progress");
	else if (same_string(verdict, "waiting"))
		text_add(out, look->findings.len
				      ? "it makes no progress, and what follows may be why"
				      : "");
	else if (!same_string(verdict, "exited"))
		text_add(
			out,
			is_cut_short
				? "the recording was cut short, so it has no final verdict; anything found before then is below"
				: "too little could be read to say more");
	else if (status > 128 && status <= 128 + 64)
		text_printf(out, "it ended with status %" PRId64 " (%s)", status,
			    strsignal((int)status - 128));
	else if (status >= 0)
		text_printf(out, "it ended with status %" PRId64, status);
	else
		text_add(out, "it ended");
}

void write_verdict(struct text *out, const struct look *look, bool colour)
{
	const char *verdict = profile_meta(look->profile, "verdict");
	bool is_core = same_string(profile_meta(look->profile, "mode"), "core");
	const struct finding_row *first = look->findings.len ? look->findings.at[0] : NULL;
	bool is_told = first && (same_string(first->kind, verdict) || is_sure_death(first) ||
				 (is_core && same_string(verdict, "exited")));
	scoped(headline_fini) struct headline headline;
	begin(&headline, out, look, colour);
	scoped_text sentence = { 0 }, ranks = { 0 };
	describe_verdict(look, &sentence);
	write_ranks(&ranks, look);
	if (ranks.len && !(first && finding_is_of_ranks(look, first)))
		headline.reserved += 1 + count_lines(ranks.at);
	const char *advice = NULL;
	if (!sentence.len) {
		headline.reserved++;
		advice = write_waiting(&headline);
	} else if (!first && same_string(verdict, "running") &&
		   same_string(profile_meta(look->profile, "mode"), "dump")) {
		headline.reserved++;
		advice = write_running(&headline);
	} else if (!is_told) {
		write_title(&headline, verdict, "", sentence.at);
	}
	const char *fix = write_each_finding(&headline);
	end(&headline, fix ? "Usual fix" : "What to try", fix ?: advice);
	if (ranks.len && !headline.has_told_of_ranks)
		text_printf(out, "Ranks, by where they are\n%s", ranks.at);
}
