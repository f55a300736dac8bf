#include "sampler/record/look_log.h"

#include <inttypes.h>

#include "core/replay.h"
#include "sampler/collect/departures.h"
#include "sampler/record/connection_log.h"
#include "sampler/record/open_call_log.h"
#include "symbolize/runtimes/runtimes.h"

enum {
	MAX_BYSTANDER_THREADS = 8 // of a larger one, only those in a finding are stored
};

static int64_t key_of(const struct look_log *log, const struct finding *finding)
{
	return (int64_t)map_get(&log->keys, finding_signature(finding), finding->certainty);
}

// Adds those that are new to `news`, which borrows what they point to.
static void add_findings(struct look_log *log, const struct diagnosis *diagnosis,
			 struct findings *news)
{
	vec_each(finding, &diagnosis->findings) {
		if (key_of(log, finding))
			continue;
		map_put(&log->keys, finding_signature(finding), finding->certainty,
			(uint64_t)recorder_add_finding(log->recorder, finding));
		vec_push(news, *finding);
	}
}

// From the id of each party to the key of its finding.
static void map_parties(const struct look_log *log, const struct diagnosis *diagnosis,
			struct map *keys)
{
	vec_each(finding, &diagnosis->findings) {
		uint64_t key = (uint64_t)key_of(log, finding);
		vec_each(tid, &finding->tids)
			map_put(keys, (uint64_t)*tid, 0, key);
	}
}

static bool is_stored(const struct thread *thread, const struct finding *finding)
{
	const struct process *process = thread->process;
	return !thread->ended && thread->seen.state != STATE_UNKNOWN &&
	       (!process->is_bystander || finding ||
		(process->wanted && process->threads.len <= MAX_BYSTANDER_THREADS));
}

static void add_wait(struct look_log *log, struct search *search, struct thread *thread,
		     const struct finding *finding, const struct map *keys)
{
	scoped(wait_detail_fini) struct wait_detail detail = { 0 };
	describe_wait(search, thread, &detail);
	for (size_t i = 0; finding && i < finding->guesses.len; i++)
		if (finding->guesses.at[i].waiter == thread->tid)
			vec_push(&detail.guesses, finding->guesses.at[i].holder);
	recorder_add_wait(log->recorder, thread, (int64_t)map_get(keys, (uint64_t)thread->tid, 0),
			  &detail);
}

struct departure_listing {
	struct look_log *log;
	struct process *process;
};

static void add_departure(const struct departure *departure, void *context)
{
	const struct departure_listing *listing = context;
	struct look_log *log = listing->log;
	struct departure_row row = {
		.time_ns = log->targets->current.ns - log->zero_ns,
		.process = recorder_process_key(log->recorder, listing->process),
		.kind = departure->kind,
		.id = departure->id ?: UNKNOWN,
		.name = departure->name.at,
		.end_ns = departure->end_ns && departure->end_ns >= log->zero_ns
				  ? departure->end_ns - log->zero_ns
				  : UNKNOWN,
		.failed = departure->failed,
		.description = departure->description.at,
		.stack = recorder_stack_key(log->recorder, departure->frames.at,
					    departure->frames.len),
	};
	recorder_add_row(log->recorder, TABLE_DEPARTURES, &row);
}

struct local_listing {
	struct look_log *log;
	struct thread *thread;
};

static void add_local(const struct local *local, void *context)
{
	const struct local_listing *listing = context;
	struct look_log *log = listing->log;
	struct local_row row = { log->targets->current.ns - log->zero_ns,
				 recorder_thread_key(log->recorder, listing->thread),
				 local->depth,
				 local->function,
				 local->name,
				 local->value,
				 NULL };
	recorder_add_row(log->recorder, TABLE_LOCALS, &row);
}

static void add_test_and_locals(struct look_log *log, struct process *process)
{
	scoped_text test = { 0 };
	vec_each(thread, &process->threads) {
		if (!is_stored(*thread, NULL))
			continue;
		if (!test.len)
			runtimes_name_test(&(*thread)->seen, &test);
		if (log->targets->config->locals)
			runtimes_list_locals(
				&(*thread)->seen,
				&(struct local_visitor){ add_local,
							 &(struct local_listing){ log, *thread } });
	}
	recorder_set_test(log->recorder, process, test.at);
}

// Once for each look, which may be stored both for a finding and as the last.
static void add_what_runtimes_know(struct look_log *log, const struct diagnosis *diagnosis)
{
	if (log->departures_ns == log->targets->current.ns)
		return;
	log->departures_ns = log->targets->current.ns;
	scoped(map_fini) struct map keys = { 0 };
	map_parties(log, diagnosis, &keys);
	vec_each(process, &log->targets->processes) {
		struct departure_listing listing = { log, *process };
		departures_list(*process, &(struct departure_visitor){ add_departure, &listing });
		recorder_add_tasks(log->recorder, *process, &keys);
		if ((*process)->is_bystander || !(*process)->readable || (*process)->ended)
			continue;
		add_test_and_locals(log, *process);
		open_call_log_add(log->recorder, *process, log->targets->current.ns - log->zero_ns);
	}
}

static void add_threads(struct look_log *log, const struct diagnosis *diagnosis, bool in_stream,
			bool is_last)
{
	scoped(map_fini) struct map findings = { 0 }, keys = { 0 };
	map_parties(log, diagnosis, &keys);
	vec_each(finding, &diagnosis->findings)
		vec_each(tid, &finding->tids)
			map_put_pointer(&findings, (uint64_t)*tid, 0, finding);
	struct search search = { 0 };
	vec_each(process, &log->targets->processes) {
		bool streamed = in_stream && !(*process)->is_bystander;
		vec_each(entry, &(*process)->threads) {
			struct thread *thread = *entry;
			const struct finding *finding =
				map_get_pointer(&findings, (uint64_t)thread->tid, 0);
			if (!is_stored(thread, finding))
				continue;
			if (!streamed)
				recorder_add_sighting(log->recorder, thread, thread->since, 0);
			if (thread->seen.wait.kind)
				add_wait(log, &search, thread, finding, &keys);
			if (!streamed)
				recorder_add_gap(log->recorder, thread, log->targets->current);
		}
	}
	if (is_last)
		connection_log_add(log->recorder, log->targets, &search,
				   log->targets->current.ns - log->zero_ns);
	parts_fini(&search.parts);
	add_what_runtimes_know(log, diagnosis);
}

struct profile *look_log_add_news(struct look_log *log, const struct diagnosis *diagnosis,
				  bool in_stream)
{
	scoped_vec struct findings news = { 0 };
	add_findings(log, diagnosis, &news);
	if (!news.len)
		return NULL;
	add_threads(log, diagnosis, in_stream, false);
	return look_as_profile(log->targets,
			       &(struct diagnosis){ diagnosis->verdict, .findings = news },
			       log->zero_ns);
}

void look_log_add_last(struct look_log *log, const struct diagnosis *diagnosis, bool in_stream)
{
	scoped_vec struct findings news = { 0 };
	add_findings(log, diagnosis, &news);
	if (diagnosis->verdict != VERDICT_EXITED || diagnosis->findings.len)
		add_threads(log, diagnosis, in_stream, true);
	scoped_text keys = { 0 };
	vec_each(finding, &diagnosis->findings)
		text_printf(&keys, "%s%" PRId64, keys.len ? " " : "", key_of(log, finding));
	journal_add_meta(log->journal, "verdict", "%s", verdict_words[diagnosis->verdict]);
	journal_add_meta(log->journal, "last_look_ns", "%" PRId64,
			 log->targets->current.ns - log->zero_ns);
	journal_add_meta(log->journal, "last_findings", "%s", text_string(&keys));
}

void look_log_withdraw_last(struct look_log *log)
{
	journal_add_meta(log->journal, "verdict", "%s", verdict_words[VERDICT_UNKNOWN]);
	journal_add_meta(log->journal, "last_look_ns", "%s", "");
	journal_add_meta(log->journal, "last_findings", "%s", "");
}

void look_log_fini(struct look_log *log)
{
	map_fini(&log->keys);
}

struct profile *look_as_profile(struct targets *targets, const struct diagnosis *diagnosis,
				int64_t zero_ns)
{
	scoped(journal_fini) struct journal journal;
	journal_init(&journal, -1);
	scoped(look_log_fini) struct look_log log = { targets, &journal,
						      recorder_new(&journal, targets, zero_ns),
						      .zero_ns = zero_ns };
	vec_each(process, &targets->processes)
		if (!(*process)->is_bystander)
			recorder_add_process(log.recorder, *process);
	look_log_add_last(&log, diagnosis, false);
	recorder_finish(log.recorder, targets->current);
	notes_write(&targets->notes, &journal, true);
	return journal_replay(&journal, 0);
}
