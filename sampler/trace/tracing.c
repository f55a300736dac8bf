#include "sampler/trace/tracing.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <sys/socket.h>

#include "instrument/rewrite.h"
#include "sampler/stop/harm.h"
#include "sampler/trace/call_log.h"
#include "sampler/trace/door.h"
#include "sampler/trace/errors_pipe.h"
#include "sampler/trace/holds.h"
#include "sampler/trace/patcher.h"
#include "sampler/trace/unpatch.h"

// A process's link id, once psamp has tried and has no link for it.
#define NO_LINK UINT64_MAX

#define NOTABLE_HOLD_NS (100 * MILLISECOND)
// Of looking for processes that were started meanwhile. A tree may never stop starting them.
#define MAX_ROUNDS 3

struct tracing {
	struct tree *tree;
	struct targets *targets;
	struct holds holds;
	struct patcher patcher;
	struct doorbell doorbell;
	struct call_books books;
	VEC(struct call_log *) logs;
	struct map before_exec; // by pid: the id of the process that has asked for one
	int follow_errno;	// for the command of `run`
	int64_t held_ns;	// how long processes have waited for their patches
	int door, root_pid;
	struct errors_pipe errors;
	bool has_begun;
};

struct tracing *tracing_new(struct tree *tree)
{
	const struct sampler_config *config = tree->targets->config;
	if (!config->trace.functions.len && !config->is_self_traced && !config->command_pid)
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
	if (config->command_pid && config->trace.functions.len)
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

static struct link_request request_of(struct tracing *tracing)
{
	return (struct link_request){ .doorbell = &tracing->doorbell,
				      .clock = &tracing->books.clock,
				      .least_ns = tracing->targets->config->trace.least_ns };
}

static void add_log(struct tracing *tracing, struct link *link, struct process *process)
{
	struct call_log *log = must_malloc(sizeof(*log));
	call_log_init(log, &tracing->books, link, process);
	vec_push(&tracing->logs, log);
	if (link->id == 1 && !ticks_are_steady())
		notes_add(
			&tracing->targets->notes, "trace-clock",
			"this processor's time-stamp counter changes its pace, so the times of calls may be off");
}

static bool is_of_link(const struct mapping *mapping, const struct link *link)
{
	return mapping->shared && mapping->inode == link->inode &&
	       starts_with(mapping->path, "/memfd:" ARENA_NAME);
}

// Where the process has this link's arena, or with NULL any of this psamp's; or 0.
static uint64_t find_arena(const struct tracing *tracing, const struct mappings *mappings,
			   const struct link *link)
{
	vec_each(mapping, mappings)
		for (size_t i = 0; mapping->shared && i < tracing->logs.len; i++)
			if (is_of_link(mapping, link ?: tracing->logs.at[i]->link))
				return mapping->start;
	return 0;
}

static uint64_t find_arena_of(const struct tracing *tracing, int tid, const struct link *link)
{
	scoped_text text = { 0 };
	scoped_vec struct mappings mappings = { 0 };
	if (procfs_read(&text, "%d/maps", tid) && text.len)
		maps_parse(text.at, &mappings);
	return find_arena(tracing, &mappings, link);
}

static void note_failure(struct tracing *tracing, const struct process *process,
			 const struct error *err)
{
	if (err->errnum != ESRCH)
		notes_add(&tracing->targets->notes, "trace-failed", "%s is not traced: %s",
			  process->stat.name, err->text);
}

static bool has_rewritten_file(struct space *space)
{
	vec_each(mapping, &space->mappings) {
		const struct mapping *code =
			mapping->inode ? space_known_code(space, mapping->start) : NULL;
		if (code && module_image(code->module) &&
		    image_is_rewritten(module_image(code->module)))
			return true;
	}
	return false;
}

// What an earlier psamp has left is taken out first.
static bool clear_the_way(struct patient *patient, struct addresses *old_code, struct error *err)
{
	scoped_vec struct mappings arenas = { 0 };
	vec_each(mapping, patient_mappings(patient))
		if (mapping_is_arena(mapping, &patient->memory))
			vec_push(&arenas, *mapping);
	vec_each(arena, &arenas) {
		struct arena_reader reader = { patient->memory, .address = arena->start };
		if (arena_is_read(arena_field(&reader, reader)))
			return fail(
				err, 0,
				"another psamp is tracing it, or it is rewritten and traces itself");
	}
	vec_each(arena, &arenas)
		if (!unpatch(patient, arena->start))
			return fail(err, errno,
				    "the patches of an earlier psamp cannot be taken out");
	// A rewritten file's stub keeps its arena's address for good.
	if (arenas.len && !has_rewritten_file(patient->process->view.space))
		vec_each(arena, &arenas)
			unpatch_unmap(patient, arena, old_code);
	return true;
}

static bool may_make_calls(const struct process *process, struct error *err)
{
	scoped_text status = { 0 };
	procfs_read(&status, "%d/status", process->pid);
	return procfs_number(text_string(&status), "Seccomp:", 10) != SECCOMP_MODE_STRICT ||
	       fail(err, 0, "seccomp's strict mode would kill it at the first probe");
}

// With every thread held.
static bool patch_afresh(struct tracing *tracing, struct process *process, struct batch *batch,
			 struct error *err)
{
	scoped(patient_fini) struct patient patient;
	scoped_vec struct addresses old_code = { 0 };
	if (!patient_init(&patient, process, &tracing->holds.threads, true, err) ||
	    !may_make_calls(process, err) || !clear_the_way(&patient, &old_code, err))
		return false;
	uint64_t arena;
	struct link *link = patcher_link(&patient, request_of(tracing), &arena, err);
	if (!link)
		return false;
	add_log(tracing, link, process);
	link->wanted = *batch->wanted;
	*batch->wanted = (struct wanted_exits){ 0 };
	batch->wanted = &link->wanted;
	patcher_update(&tracing->patcher, &patient, link, arena, batch, &old_code);
	return true;
}

// A running process is planned for before it is stopped. One that has just started is held already.
static void patch_process(struct tracing *tracing, struct process *process, bool is_running)
{
	struct wanted_exits wanted = { 0 };
	scoped(batch_fini) struct batch batch = { .wanted = &wanted, .is_running = is_running };
	struct error err;
	*process_link_id(process) = NO_LINK;
	if (!process->readable) {
		note_failure(tracing, process, process->refusal);
		return;
	}
	if (is_running) {
		space_refresh(process->view.space);
		patcher_plan(&tracing->patcher, process, NULL, &batch);
	}
	if ((is_running && !holds_stop(&tracing->holds, process->pid, 0, &err)) ||
	    !patch_afresh(tracing, process, &batch, &err))
		note_failure(tracing, process, &err);
	holds_release(&tracing->holds);
	map_fini(&wanted.by_hash);
}

// A fork of a patched process is patched too.
static void patch_all(struct tracing *tracing)
{
	scoped(map_fini) struct map seen = { 0 };
	for (size_t round = 0, before = SIZE_MAX; before != tracing->logs.len && round < MAX_ROUNDS;
	     round++) {
		before = tracing->logs.len;
		tree_search_all(tracing->tree);
		for (size_t i = 0; i < tracing->targets->processes.len; i++) {
			struct process *process = tracing->targets->processes.at[i];
			bool is_new;
			map_number(&seen, process->id, 0, &is_new);
			if (is_new && !process->is_bystander && !process->ended &&
			    !*process_link_id(process) &&
			    !ids_contain(&tracing->holds.execed, process->pid) &&
			    !find_arena_of(tracing, process->live_tid, NULL))
				patch_process(tracing, process, true);
		}
	}
}

// A rewritten program waits for the byte, and helps itself if none comes.
static void answer(struct tracing *tracing, struct process *process, struct knock knock)
{
	struct link_request request = request_of(tracing);
	request.pid = knock.pid;
	request.fd = knock.arena_fd;
	struct error err;
	struct link *link = process ? link_open(request, &err) : NULL;
	if (link) {
		link->arena->awaited_pid =
			tracing->targets->config->is_self_traced ? (uint32_t)tracing->root_pid : 0;
		add_log(tracing, link, process);
		tracing->patcher.has_traced = true;
		send(knock.connection, "", 1, MSG_NOSIGNAL);
	} else if (process) {
		note_failure(tracing, process, &err);
	}
	close(knock.connection);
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
		answer(tracing, *vec_item(&tracing->targets->processes, 0),
		       (struct knock){ TRACER_READY_FD, tracing->root_pid,
				       tracing->targets->config->arena_fd });
	else if (!tracing->targets->config->command_pid)
		patch_all(tracing);
}

static struct process *meet(struct tracing *tracing, int pid)
{
	struct task_stat stat = { 0 };
	process_stat_read(pid, &stat);
	const struct process *parent = targets_process(tracing->targets, stat.parent_pid);
	struct process *process = tree_add_now(
		tracing->tree, (struct origin){ .pid = pid, .parent_id = parent ? parent->id : 0 });
	return process && !process->ended ? process : NULL;
}

// Without address randomisation, the tree cannot tell that a program has been started again.
static void serve_exec(struct tracing *tracing, int pid)
{
	struct process *earlier = targets_process(tracing->targets, pid);
	if (earlier && earlier->id == map_get(&tracing->before_exec, (uint64_t)pid, 0))
		earlier->execed = true;
	map_remove(&tracing->before_exec, (uint64_t)pid, 0);
	struct process *process = meet(tracing, pid);
	if (process)
		patch_process(tracing, process, false);
	holds_release(&tracing->holds);
}

// One that has had an arena and needs another has started a program since.
static void serve_knock(struct tracing *tracing, struct knock knock)
{
	struct process *earlier = targets_process(tracing->targets, knock.pid);
	if (earlier && *process_link_id(earlier) && *process_link_id(earlier) != NO_LINK)
		earlier->execed = true;
	bool is_wanted = earlier || !tracing->targets->config->no_children;
	answer(tracing, is_wanted ? meet(tracing, knock.pid) : NULL, knock);
}

// So that the zip is there before anyone learns that the program has ended.
static void await_end(struct tracing *tracing, int pid)
{
	const struct process *process = meet(tracing, pid);
	if (process && pid == tracing->root_pid && !harm_is_sanitized(process) &&
	    !holds_follow(&tracing->holds, pid))
		tracing->tree->observer->tracer.spared = pid;
}

// Unless others are left, and the recording goes on.
static bool serve_end(struct tracing *tracing)
{
	struct tracer *tracer = &tracing->tree->observer->tracer;
	bool goes_on = false;
	if (!tracer->spared_has_ended)
		return false;
	vec_each(log, &tracing->logs)
		goes_on |= link_is_used((*log)->link);
	vec_each(process, &tracing->targets->processes)
		goes_on |= (*process)->pid != tracer->spared && !(*process)->is_bystander &&
			   !(*process)->ended && kill((*process)->pid, 0) == 0;
	if (goes_on)
		tracer->spared = tracer->spared_has_ended = 0;
	return goes_on;
}

static void serve_loaded(struct tracing *tracing, struct link *link, int pid, int tid,
			 uint64_t arena)
{
	struct process *process = meet(tracing, pid);
	if (!process || !process->readable)
		return;
	struct error err;
	bool is_done = false;
	if (holds_stop(&tracing->holds, pid, tid, &err)) {
		scoped(patient_fini) struct patient patient;
		scoped(batch_fini) struct batch batch = { .wanted = &link->wanted };
		if ((is_done =
			     patient_init(&patient, process, &tracing->holds.threads, false, &err)))
			patcher_update(&tracing->patcher, &patient, link, arena, &batch, NULL);
	}
	holds_release(&tracing->holds);
	if (!is_done && err.errnum != ESRCH)
		notes_add(&tracing->targets->notes, "trace-failed",
			  "a library that %s has loaded is not traced: %s", process->stat.name,
			  err.text);
}

// The thread's id as psamp knows it, or 0. Only one that has the arena can have asked.
static int find_asker(struct tracing *tracing, const struct link *link, int own_tid,
		      uint64_t *arena)
{
	if ((*arena = find_arena_of(tracing, own_tid, link)))
		return own_tid;
	tree_search_all(tracing->tree);
	vec_each(process, &tracing->targets->processes) {
		scoped_vec struct ids tids = { 0 };
		if ((*process)->in_pid_namespace)
			procfs_threads((*process)->pid, &tids);
		vec_each(tid, &tids)
			if (procfs_namespace_id((*process)->pid, *tid) == own_tid &&
			    (*arena = find_arena_of(tracing, *tid, link)))
				return *tid;
	}
	return 0;
}

static void follow_exec(struct tracing *tracing, struct call_log *log, int pid, int tid)
{
	// So that a fork's calls before its exec are its own.
	const struct process *process =
		call_log_has(log, (uint32_t)procfs_namespace_id(pid, pid) ?: (uint32_t)pid)
			? meet(tracing, pid)
			: targets_process(tracing->targets, pid);
	if (!holds_follow(&tracing->holds, tid) && process)
		map_put(&tracing->before_exec, (uint64_t)pid, 0, process->id);
}

static void serve_request(struct tracing *tracing, struct call_log *log, uint32_t request)
{
	enum probe probe = (enum probe)(request >> REQUEST_PROBE_SHIFT);
	uint64_t arena;
	int tid =
		find_asker(tracing, log->link, (int)(request % (1 << REQUEST_PROBE_SHIFT)), &arena);
	scoped_text status = { 0 };
	if (!tid || !procfs_read(&status, "%d/status", tid)) {
		notes_add(
			&tracing->targets->notes, "trace-missed",
			"psamp could not look into a process of %s, so what that loaded or started is not traced; it may have changed its user",
			log->name);
		return;
	}
	int pid = (int)procfs_number(status.at, "Tgid:", 10);
	if (tracing->targets->config->no_children && !targets_process(tracing->targets, pid))
		return;
	if (probe == PROBE_EXEC)
		follow_exec(tracing, log, pid, tid);
	else if (probe == PROBE_EXEC_FAILED)
		holds_unfollow(&tracing->holds, tid);
	else if (probe == PROBE_ENDING)
		await_end(tracing, pid);
	else
		serve_loaded(tracing, log->link, pid, tid, arena);
}

static void serve_requests(struct tracing *tracing, struct call_log *log)
{
	uint32_t *words = log->link->arena->requests;
	for (uint32_t *word = words; word < words + MAX_REQUESTS; word++) {
		uint32_t request = __atomic_load_n(word, __ATOMIC_ACQUIRE);
		if (!request || request & REQUEST_TAKEN ||
		    !__sync_bool_compare_and_swap(word, request, request | REQUEST_TAKEN))
			continue;
		serve_request(tracing, log, request);
		__atomic_store_n(word, 0, __ATOMIC_RELEASE);
		syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX);
	}
}

bool tracing_serve(struct tracing *tracing)
{
	if (!tracing || !tracing->has_begun)
		return false;
	for (struct knock knock; door_next(tracing->door, tracing->root_pid, &knock);)
		serve_knock(tracing, knock);
	if (!tracing->holds.execed.len && !tracing->doorbell.has_rung)
		return serve_end(tracing);
	tracing->doorbell.has_rung = false;
	int64_t start_ns = now_ns();
	for (size_t i = 0; i < tracing->logs.len; i++)
		serve_requests(tracing, tracing->logs.at[i]);
	for (int pid; (pid = holds_next_exec(&tracing->holds));)
		serve_exec(tracing, pid);
	tracing->held_ns += now_ns() - start_ns;
	return true;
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
	if (tracing->patcher.chooser.functions.len)
		vec_each(process, &tracing->targets->processes)
			note_if_missed(tracing, *process);
}

bool tracing_has_users(const struct tracing *tracing)
{
	return tracing && tracing->targets->config->is_self_traced && tracing->logs.len;
}

static bool unpatch_process(struct tracing *tracing, struct process *process, struct error *err)
{
	if (!holds_stop(&tracing->holds, process->pid, 0, err))
		return false;
	scoped(patient_fini) struct patient patient;
	if (!patient_init(&patient, process, &tracing->holds.threads, true, err))
		return false;
	uint64_t arena = find_arena(tracing, patient_mappings(&patient), NULL);
	return !arena || unpatch(&patient, arena) || fail(err, errno, "its code cannot be written");
}

// A fork that is made meanwhile has the patches too.
static void unpatch_all(struct tracing *tracing)
{
	scoped(map_fini) struct map seen = { 0 };
	bool again = true;
	for (int round = 0; again && round < MAX_ROUNDS; round++) {
		again = false;
		tree_search_all(tracing->tree);
		for (size_t i = 0; i < tracing->targets->processes.len; i++) {
			struct process *process = tracing->targets->processes.at[i];
			struct error err;
			bool is_new;
			map_number(&seen, process->id, 0, &is_new);
			if (!is_new || process->ended || !process->readable ||
			    !find_arena_of(tracing, process->live_tid, NULL))
				continue;
			again = true;
			if (!unpatch_process(tracing, process, &err) && err.errnum != ESRCH)
				notes_add(&tracing->targets->notes, "trace-left-in",
					  "process %d keeps its patches, which now do nothing: %s",
					  process->pid, err.text);
			holds_release(&tracing->holds);
		}
	}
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
		unpatch_all(tracing);
	vec_each(log, &tracing->logs)
		close_log(tracing, *log);
	tracing->logs.len = 0;
	tell_shortfalls(tracing);
	tracing->has_begun = false;
}
