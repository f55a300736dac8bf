// Serves the processes that wait for psamp.
#include <errno.h>

#include "sampler/stop/harm.h"
#include "sampler/trace/tracing_internal.h"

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
		tracing_patch(tracing, process, false);
	holds_release(&tracing->holds);
}

// One that has had an arena and needs another has started a program since.
static void serve_knock(struct tracing *tracing, struct knock knock)
{
	struct process *earlier = targets_process(tracing->targets, knock.pid);
	if (earlier && *process_link_id(earlier) && *process_link_id(earlier) != NO_LINK)
		earlier->execed = true;
	bool is_wanted = earlier || !tracing->targets->config->no_children;
	tracing_answer(tracing, is_wanted ? meet(tracing, knock.pid) : NULL, knock);
}

// So that the zip is there before anyone learns that the program has ended.
static void await_end(struct tracing *tracing, int pid)
{
	const struct process *process = meet(tracing, pid);
	if (process && pid == tracing->root_pid && !harm_is_sanitized(process) &&
	    !holds_follow(&tracing->holds, pid))
		tracing->tree->observer->tracer.spared = pid;
}

// If others are left, the recording goes on, and the parent must not wait for that. Returns whether
// the program is to be reaped now.
static bool serve_end(struct tracing *tracing)
{
	struct tracer *tracer = &tracing->tree->observer->tracer;
	if (!tracer->spared_has_ended)
		return false;
	for (size_t i = 0; i < tracing->targets->processes.len; i++)
		if (!tracing->targets->processes.at[i]->ended &&
		    !tracing->targets->processes.at[i]->is_bystander)
			tree_visit_process(tracing->tree, tracing->targets->processes.at[i], true);
	tracing_drain(tracing);
	if (!tree_is_alive(tracing->tree) && !tracing_has_users(tracing))
		return false;
	tracer->spared = 0;
	tracer->spared_has_ended = false;
	return true;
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
	if ((*arena = tracing_find_arena(tracing, own_tid, link)))
		return own_tid;
	tree_search_all(tracing->tree);
	vec_each(process, &tracing->targets->processes) {
		scoped_vec struct ids tids = { 0 };
		if ((*process)->in_pid_namespace)
			procfs_threads((*process)->pid, &tids);
		vec_each(tid, &tids)
			if (procfs_namespace_id((*process)->pid, *tid) == own_tid &&
			    (*arena = tracing_find_arena(tracing, *tid, link)))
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
