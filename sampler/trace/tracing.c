#include "sampler/trace/tracing_internal.h"

#define NOTABLE_HOLD_NS (100 * MILLISECOND)

struct tracing *tracing_new(struct tree *tree)
{
	const struct sampler_config *config = tree->targets->config;
	if (!trace_patches(&config->trace) && !config->is_self_traced && !config->command_pid)
		return NULL;
	struct tracing *tracing = must_malloc(sizeof(*tracing));
	*tracing = (struct tracing){ tree, tree->targets, .doorbell.thread = pthread_self(),
				     .books.targets = tree->targets };
	holds_init(&tracing->holds, tree->observer);
	chooser_init(&tracing->patcher.chooser, &config->trace);
	tick_clock_read(&tracing->books.clock);
	tracing->root_pid =
		config->is_self_traced ? *vec_item(&config->pids, 0) : config->adopter_pid;
	tracing->door = tracing->root_pid ? door_open(tracing->root_pid) : -1;
	if (config->command_pid && trace_patches(&config->trace))
		tracing->follow_errno = holds_follow(&tracing->holds, config->command_pid);
	return tracing;
}

static void silence(struct tracing *tracing, struct call_log *log)
{
	if (!log->link->is_closing && arena_field(&log->link->reader, unanswered))
		notes_add(
			&tracing->targets->notes, "trace-missed",
			"%s waited 10 s for psamp, so what it loaded or started after that is not traced",
			log->name);
	link_silence(log->link);
}

static void close_log(struct tracing *tracing, struct call_log *log)
{
	silence(tracing, log);
	if (arena_field(&log->link->reader, was_full))
		notes_add(&tracing->targets->notes, TRACE_FULL, TRACE_FULL_MESSAGE);
	call_log_drain(log, true);
	const struct api_ring *ring = link_api_ring(log->link);
	if (ring && ring->dropped)
		notes_count(
			&tracing->targets->notes, "api-calls-dropped", ring->dropped,
			"a call of --api came while psamp was behind, and is in calls.csv but not on the timeline; --trace-min leaves out the short ones");
	link_close(log->link);
	call_log_fini(log);
	free(log);
}

void tracing_free(struct tracing *tracing)
{
	if (!tracing)
		return;
	fd_drop(&tracing->door);
	vec_fini(&tracing->logs);
	holds_fini(&tracing->holds);
	chooser_fini(&tracing->patcher.chooser);
	map_fini(&tracing->patcher.told);
	map_fini(&tracing->before_exec);
	vec_fini(&tracing->books.clock);
	free(tracing);
}

void tracing_begin(struct tracing *tracing, int64_t zero_ns)
{
	if (!tracing)
		return;
	struct notes *notes = &tracing->targets->notes;
	tracing->books.recorder = tracing->patcher.recorder = tracing->tree->observer->recorder;
	tracing->books.zero_ns = zero_ns;
	tracing->has_begun = true;
	if (tracing->follow_errno)
		notes_add(
			notes, "trace-failed",
			"nothing is traced, since psamp may not stop the command: %s (see `psamp doctor`)",
			strerror(tracing->follow_errno));
	if (tracing->targets->config->is_self_traced)
		tracing_answer(tracing, *vec_item(&tracing->targets->processes, 0),
			       (struct knock){ TRACER_READY_FD, tracing->root_pid,
					       tracing->targets->config->arena_fd });
	else if (!tracing->targets->config->command_pid)
		tracing_patch_all(tracing);
}

static void note_if_missed(struct tracing *tracing, struct process *process)
{
	if (*process_link_id(process) || process->is_bystander || process->stat.has_not_execed ||
	    !procfs_features()->full_stat || tracing->follow_errno ||
	    holds_await_exec(&tracing->holds, process->pid))
		return;
	*process_link_id(process) = NO_LINK;
	notes_add(
		&tracing->targets->notes, "trace-missed",
		"%s is not traced: it is set-uid, or was started without the C library's execve, as Go does",
		process->stat.name);
}

void tracing_drain(struct tracing *tracing)
{
	if (!tracing || !tracing->has_begun)
		return;
	size_t kept = 0;
	vec_each(log, &tracing->logs)
		if (call_log_drain(*log, false) || link_is_used((*log)->link))
			tracing->logs.at[kept++] = *log;
		else
			close_log(tracing, *log);
	tracing->logs.len = kept;
	if (tracing->targets->config->is_self_traced)
		errors_pipe_tend(&tracing->errors, tracing->targets);
	if (trace_patches(tracing->patcher.chooser.options))
		vec_each(process, &tracing->targets->processes)
			note_if_missed(tracing, *process);
}

void tracing_total(struct tracing *tracing)
{
	for (size_t i = 0; tracing && i < tracing->logs.len; i++)
		call_log_total(tracing->logs.at[i]);
}

bool tracing_has_users(const struct tracing *tracing)
{
	return tracing && tracing->targets->config->is_self_traced && tracing->logs.len;
}

static void tell_shortfalls(struct tracing *tracing)
{
	struct chooser *chooser = &tracing->patcher.chooser;
	struct notes *notes = &tracing->targets->notes;
	scoped_text message = { 0 };
	vec_each(pattern, &chooser->functions) {
		if (pattern->has_matched || !(chooser->searched.len || chooser->has_other_modules))
			continue;
		text_truncate(&message, 0);
		chooser_explain(chooser, pattern, &message);
		notes_count(notes, "trace-no-match", 1, message.at);
	}
	const struct sampler_config *config = tracing->targets->config;
	uint32_t unmet = tracing->follow_errno ? 0 : config->trace.apis & ~chooser->met_apis;
	if (unmet & API_HIP)
		notes_add(
			notes, "api-not-loaded",
			"no process loaded HIP's library, libamdhip64, so --api hip had nothing to trace");
	if (unmet & API_MPI)
		notes_add(
			notes, "api-not-loaded",
			"no process loaded MPI as a shared library, so --api mpi had nothing to trace");
	if (tracing->patcher.has_traced && !tracing->books.has_calls)
		notes_add(notes, "trace-no-calls",
			  "no traced function was called; a call that is inlined%s is not seen",
			  config->command_pid || config->is_self_traced
				  ? ""
				  : ", or that began before psamp attached,");
	if (tracing->held_ns > MAX(NOTABLE_HOLD_NS, (now_ns() - tracing->books.zero_ns) / 20)) {
		text_truncate(&message, 0);
		text_duration(&message, tracing->held_ns);
		notes_add(
			notes, "trace-delay",
			"programs and libraries waited %s in all to be patched, which shows as waits of theirs; --trace-module shortens that",
			message.at);
	}
	if (!tracing->books.thinned)
		return;
	text_truncate(&message, 0);
	write_thinned_message(&message, tracing->books.thinned,
			      tick_clock_rate(&tracing->books.clock));
	notes_count(notes, TRACE_THINNED, 1, message.at);
}

void tracing_finish(struct tracing *tracing)
{
	if (!tracing || !tracing->has_begun)
		return;
	const struct sampler_config *config = tracing->targets->config;
	fd_drop(&tracing->door);
	tracing_drain(tracing);
	while (tracing->holds.followed.len)
		holds_unfollow(&tracing->holds, vec_last(&tracing->holds.followed));
	while (holds_next_exec(&tracing->holds))
		holds_release(&tracing->holds);
	vec_each(log, &tracing->logs)
		silence(tracing, *log);
	if (!config->command_pid && !config->is_self_traced)
		tracing_unpatch_all(tracing);
	vec_each(log, &tracing->logs)
		close_log(tracing, *log);
	tracing->logs.len = 0;
	tell_shortfalls(tracing);
	tracing->has_begun = false;
}
