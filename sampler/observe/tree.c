#include "sampler/observe/tree.h"

#include "sampler/collect/ranks.h"
#include "sampler/collect/spin.h"
#include "sampler/proc/endings.h"
#include "sampler/proc/oom.h"
#include "sampler/proc/probe.h"
#include "sampler/proc/processes.h"
#include "sampler/proc/shortage.h"
#include "sampler/record/gpu_log.h"

// A thread is checked at every tick for this long after it last ran, since the process's CPU clock
// shows a waking thread only at the next scheduler tick.
#define ACTIVE_NS SECOND
#define FULL_SEARCH_NS (250 * MILLISECOND)
// Sweeps over idle threads may take one part in this many of the time.
enum {
	SWEEP_SHARE = 5,
	ALWAYS_ACTIVE_THREADS = 4
};

void tree_init(struct tree *tree, struct observer *observer)
{
	*tree = (struct tree){ .targets = observer->targets, .observer = observer };
}

void tree_fini(struct tree *tree)
{
	vec_fini(&tree->starting);
}

static bool is_known(const struct tree *tree, int pid)
{
	const struct process *known = targets_process(tree->targets, pid);
	vec_each(starting, &tree->starting)
		if (starting->pid == pid)
			return true;
	return known && !known->ended && !known->is_bystander;
}

static void note_zombie(struct targets *targets, int pid, const struct task_stat *stat)
{
	struct process *parent = targets_process(targets, stat->parent_pid);
	const struct process *watched = targets_process(targets, pid);
	if (parent && (!watched || watched->execed) && !departures_know(parent, pid, stat))
		departures_add_zombie(parent, pid, stat, ending_of_zombie(parent, stat));
}

void tree_add(struct tree *tree, struct origin origin)
{
	int pid = origin.pid;
	if (pid == getpid() || is_known(tree, pid))
		return;
	struct process *bystander = targets_process(tree->targets, pid);
	if (bystander)
		bystander->ended = tree->targets->has_ended = true;
	struct process *process = process_add(tree->targets, origin);
	struct task_stat stat;
	if (!process) {
		bool exists = process_stat_read(pid, &stat);
		if (exists ? stat.thread_count > 1 || (!task_is_dead(&stat) && !stat.is_exiting)
			   : shortage_in_tick(tree->targets))
			vec_push(&tree->starting, origin);
		else if (exists && task_is_dead(&stat))
			note_zombie(tree->targets, pid, &stat);
		return;
	}
	if (tree->observer->recorder)
		recorder_add_process(tree->observer->recorder, process);
	// It may have children already, and no later fork need come to prompt a search for them.
	live_process(process)->ran = true;
	tree->ticks_to_search = MAX(tree->ticks_to_search, 1);
}

static void add_children(struct tree *tree, int pid, int tid, uint64_t parent_id)
{
	scoped_vec struct ids children = { 0 };
	procfs_children(pid, tid, &children);
	vec_each(child, &children)
		if (!ids_contain(&tree->targets->config->not_adopted, *child))
			tree_add(tree, (struct origin){ .pid = *child, .parent_id = parent_id });
}

// Only a thread that has run can have forked, but children also move when their thread exits.
static void search_process(struct tree *tree, struct process *process, bool all)
{
	if (process->ended || process->is_bystander)
		return;
	if (!procfs_features()->children) {
		add_children(tree, process->pid, 0, process->id);
		return;
	}
	struct live_process *live = live_process(process);
	bool with_idle = all && live->idle_may_have_forked;
	live->idle_may_have_forked &= !with_idle;
	vec_each(entry, with_idle ? &process->threads : &live->active) {
		struct thread *thread = *entry;
		if (live_thread(thread)->may_have_forked || thread->tid == process->live_tid)
			add_children(tree, process->pid, thread->tid, process->id);
		live_thread(thread)->may_have_forked = thread->seen.state == STATE_RUNNING;
	}
}

static void search(struct tree *tree, bool all)
{
	const struct sampler_config *config = tree->targets->config;
	if (config->no_children)
		return;
	for (size_t i = 0; i < tree->targets->processes.len; i++) {
		struct process *process = tree->targets->processes.at[i];
		if (all || live_process(process)->ran)
			search_process(tree, process, all);
		live_process(process)->ran = false;
	}
	if (config->adopter_pid)
		add_children(tree, config->adopter_pid, config->adopter_pid, 0);
}

void tree_search_all(struct tree *tree)
{
	search(tree, true);
}

// Where pids are given out again, the kernel's last one can be the same after a fork as before.
static bool is_freed_pid_in_use(struct tree *tree)
{
	struct task_stat stat;
	if (!tree->freed_pid || getpgid(tree->freed_pid) < 0 ||
	    !process_stat_read(tree->freed_pid, &stat) || task_is_dead(&stat) || stat.is_exiting)
		return false;
	tree->freed_pid = 0;
	return true;
}

static void search_if_forked(struct tree *tree, bool thorough)
{
	int last_pid = procfs_last_pid();
	bool is_used_again = is_freed_pid_in_use(tree);
	// A new pid is counted a moment before the child is listed.
	if (last_pid != tree->last_pid || last_pid == 0 || is_used_again) {
		tree->ticks_to_search = 2;
		tree->forked_since_full_search = true;
	}
	tree->last_pid = last_pid;
	int64_t now = tree->targets->current.ns;
	bool all = thorough || (tree->forked_since_full_search && now >= tree->next_full_search_ns);
	if (all) {
		tree->next_full_search_ns = now + FULL_SEARCH_NS;
		tree->forked_since_full_search = tree->ticks_to_search > 0;
	}
	if (all || (tree->ticks_to_search > 0 && procfs_features()->children))
		search(tree, all);
	tree->ticks_to_search -= tree->ticks_to_search > 0;
}

static void end_thread(struct thread *thread)
{
	if (shortage_hides(thread))
		return;
	thread->ended = true;
	live_process(thread->process)->relist = true;
	thread->process->targets->has_ended = true;
}

static bool can_be_waiting(struct thread *thread)
{
	return thread_read_stat(thread) && !process_has_execed(thread->process, &thread->stat) &&
	       (thread->stat.state == 'S' || thread->stat.state == 'R');
}

// Some waiters wake all the time, only to ask again.
static bool still_wants_its_lock(struct thread *thread)
{
	const struct object_reader *reader = thread->seen.object.reader;
	return reader->is_still_wanted && sighting_is_settled(thread) &&
	       thread->seen.state != STATE_RUNNING && reader->is_still_wanted(&thread->seen);
}

static void visit_thread(struct tree *tree, struct thread *thread, bool thorough)
{
	struct process *process = thread->process;
	int64_t last_cpu_ns = thread->count.cpu_ns;
	if (thread->ended || !thread_read_count(thread)) {
		end_thread(thread);
		return;
	}
	// A frozen cgroup can change a sleeper's state without running it.
	if (sighting_stands(thread) && !(thorough && thread->seen.state == STATE_SLEEPING &&
					 thread->tid == process->live_tid &&
					 thread_read_stat(thread) && thread->stat.state == 'D'))
		return;
	if (still_wants_its_lock(thread) &&
	    ((!thorough && thread->tid != process->pid) || can_be_waiting(thread))) {
		sighting_settle(thread);
		live_thread(thread)->last_ran_ns = tree->targets->current.ns;
		spin_discount(thread, thread->count.cpu_ns);
		return;
	}
	// What was read when it was found still holds. That saves a fifth of a large dump's time.
	bool as_found = !thread->sightings && live_thread(thread)->first_runs &&
			thread->count.runs == live_thread(thread)->first_runs;
	if (!as_found && (!thread_read_stat(thread) || task_is_dead(&thread->stat))) {
		// A parent may reap it before it is buried.
		if (thread->tid == process->pid && thread->stat.state == 'Z' &&
		    thread->stat.thread_count == 1 && process->readable &&
		    procfs_features()->full_stat)
			ending_note(process, thread->stat.wait_status);
		end_thread(thread);
		return;
	}
	process->execed = process_has_execed(process, &thread->stat);
	if (process->execed) {
		// The count may be that of the thread that called execve, whose time is known.
		live_process(process)->known_cpu_ns -= thread->count.cpu_ns - last_cpu_ns;
		thread->count.cpu_ns = last_cpu_ns;
		return;
	}
	if (thread->sightings)
		live_thread(thread)->last_ran_ns = tree->targets->current.ns;
	live_thread(thread)->may_have_forked |= !as_found;
	live_process(process)->ran = process->ran_since_look = true;
	live_process(process)->relist |=
		!as_found && (size_t)thread->stat.thread_count !=
				     process->threads.len + live_process(process)->dead_threads;
	observe_thread(tree->observer, thread);
	if (tree->observer->pending)
		observer_serve(tree->observer);
	// What is copied is unwound as soon as no thread could be kept waiting by that.
	if (!tree->observer->pending && tree->observer->queue.waiting.len >= 16)
		observer_drain(tree->observer, false);
}

static void visit_active(struct tree *tree, struct process *process, size_t first, bool thorough)
{
	int64_t idle_before_ns = tree->targets->current.ns - ACTIVE_NS;
	size_t kept = first;
	for (size_t i = first; i < live_process(process)->active.len; i++) {
		struct thread *thread = live_process(process)->active.at[i];
		if (!process->execed)
			visit_thread(tree, thread, thorough);
		bool is_idle = sighting_is_settled(thread) && !in_flight_of(thread)->pending &&
			       !in_flight_of(thread)->restarting && !thread->ended &&
			       live_thread(thread)->last_ran_ns < idle_before_ns &&
			       thread->seen.state != STATE_RUNNING &&
			       process->threads.len > ALWAYS_ACTIVE_THREADS &&
			       thread->tid != process->live_tid;
		if (!is_idle) {
			live_process(process)->active.at[kept++] = thread;
			continue;
		}
		thread_set_idle(thread);
		thread_perf_close(perf_of(thread));
	}
	live_process(process)->active.len = kept;
}

static bool has_unexplained_cpu(const struct process *process)
{
	return live_process(process)->cpu_ns - live_process(process)->known_cpu_ns >
		       live_process(process)->unknown_cpu_ns ||
	       !procfs_features()->schedstat;
}

// Reading their counts makes the idle threads that have run active. It stops once they explain
// the process's CPU time.
static void sweep(struct process *process, bool thorough)
{
	vec_each(entry, &process->threads) {
		struct thread *thread = *entry;
		if (!thorough && !has_unexplained_cpu(process))
			return;
		if (!live_thread(thread)->active)
			thread_read_count(thread);
	}
	live_process(process)->relist |= has_unexplained_cpu(process);
}

void tree_visit_process(struct tree *tree, struct process *process, bool thorough)
{
	// The clock comes first. Threads that run meanwhile then make the remainder too small,
	// never too large, so they cause no sweep and hide no other thread for longer than a tick.
	int64_t cpu_ns = clock_ns(live_process(process)->cpu_clock);
	live_process(process)->cpu_ns = MAX(cpu_ns, live_process(process)->cpu_ns);
	if (process->memory_blocked)
		probe_memory(process);
	visit_active(tree, process, 0, thorough);
	size_t visited = live_process(process)->active.len;
	int64_t start_ns = now_ns();
	bool suspicious =
		cpu_ns < 0 || live_process(process)->relist || has_unexplained_cpu(process);
	if (!process->execed &&
	    (thorough || (suspicious && start_ns >= live_process(process)->next_sweep_ns))) {
		sweep(process, thorough || cpu_ns < 0);
		if (live_process(process)->relist)
			process_list_threads(process);
		live_process(process)->unknown_cpu_ns =
			MAX(live_process(process)->unknown_cpu_ns,
			    live_process(process)->cpu_ns - live_process(process)->known_cpu_ns);
		live_process(process)->next_sweep_ns =
			start_ns + (now_ns() - start_ns) * SWEEP_SHARE;
		visit_active(tree, process, visited, thorough);
	}
	// A thread that calls execve ends all the others, and lives on under its leader's id.
	struct task_stat stat;
	bool has_threads = false;
	vec_each(thread, &process->threads)
		if ((has_threads = !(*thread)->ended))
			break;
	if (!has_threads && process_stat_read(process->pid, &stat) &&
	    stat.start_ns == process->stat.start_ns)
		process->execed |= !task_is_dead(&stat) || stat.thread_count > 1;
	process->ended |= process->execed || (!has_threads && !shortage_in_tick(tree->targets));
	tree->targets->has_ended |= process->ended;
	if (process->ended && !process->execed)
		tree->freed_pid = process->pid;
	if (process->execed && !process->is_bystander)
		vec_push(&tree->starting, { process->pid, process->parent_id,
					    live_process(process)->known_cpu_ns, false });
}

static void retry_starting(struct tree *tree)
{
	scoped_vec struct origins starting = tree->starting;
	tree->starting = (struct origins){ 0 };
	vec_each(entry, &starting)
		tree_add(tree, *entry);
}

struct process *tree_add_now(struct tree *tree, struct origin origin)
{
	struct process *earlier = targets_process(tree->targets, origin.pid);
	if (earlier && !earlier->ended)
		tree_visit_process(tree, earlier, false);
	retry_starting(tree);
	tree_add(tree, origin);
	return targets_process(tree->targets, origin.pid);
}

void tree_visit(struct tree *tree, bool thorough, bool bystanders)
{
	struct targets *targets = tree->targets;
	size_t next = 0;
	oom_refresh(targets);
	for (int pass = 0; pass < 2; pass++) {
		for (; next < targets->processes.len; next++) {
			struct process *process = targets->processes.at[next];
			if (!process->ended && (bystanders || !process->is_bystander))
				tree_visit_process(tree, process, thorough);
		}
		if (pass > 0)
			break;
		// Finding a process takes 100 us, too long to keep a stopped thread waiting.
		observer_collect(tree->observer, now_ns() + 200 * MICROSECOND);
		retry_starting(tree);
		search_if_forked(tree, thorough);
	}
}

static void bury_thread(struct tree *tree, struct thread *thread)
{
	struct observer *observer = tree->observer;
	observer_forget_thread(observer, thread);
	struct moment end = thread_known_until(thread);
	if (!thread->process->is_bystander)
		ledger_settle(&observer->ledger, thread, end);
	recorder_end_thread(observer->recorder, thread, end);
	thread_free(thread);
}

static void bury_threads(struct tree *tree, struct process *process)
{
	size_t kept = 0;
	vec_each(thread, &live_process(process)->active)
		if (!(*thread)->ended && !process->ended)
			live_process(process)->active.at[kept++] = *thread;
	if (kept == live_process(process)->active.len && !process->ended)
		return;
	live_process(process)->active.len = kept;
	kept = 0;
	bool lost_live_thread = false;
	vec_each(thread, &process->threads) {
		if (!(*thread)->ended && !process->ended) {
			process->threads.at[kept++] = *thread;
			continue;
		}
		lost_live_thread |= (*thread)->tid == process->live_tid;
		if (!process->ended)
			departures_add_thread(*thread);
		bury_thread(tree, *thread);
	}
	process->threads.len = kept;
	if (lost_live_thread && kept) {
		process->live_tid = process->threads.at[0]->tid;
		thread_set_active(process->threads.at[0]);
	}
}

// Children come first, so that a parent that has ended too hands on what became of them.
static void note_endings(struct targets *targets)
{
	for (size_t i = targets->processes.len; i--;) {
		struct process *process = targets->processes.at[i];
		if (!process->ended || process->is_bystander)
			continue;
		struct ending ending = ending_of(process);
		if (ending.wait_status != STATUS_UNKNOWN)
			process->exit_status = shell_status(ending.wait_status);
		departures_add_process(process, ending);
		ranks_note_end(process, ending.wait_status);
	}
}

void tree_bury(struct tree *tree)
{
	struct targets *targets = tree->targets;
	if (!targets->has_ended || capture_peek(&tree->observer->queue))
		return;
	targets->has_ended = false;
	observer_record_waits(tree->observer);
	note_endings(targets);
	size_t kept = 0;
	vec_each(entry, &targets->processes) {
		struct process *process = *entry;
		struct moment end = targets->previous;
		for (size_t i = 0; process->ended && i < process->threads.len; i++)
			end.ns = MAX(end.ns, thread_known_until(process->threads.at[i]).ns);
		bury_threads(tree, process);
		if (!process->ended) {
			targets->processes.at[kept++] = process;
			continue;
		}
		gpu_note_unrecorded(process);
		recorder_end_process(tree->observer->recorder, process, end);
		process_free(process);
	}
	targets->processes.len = kept;
}

bool tree_is_alive(const struct tree *tree)
{
	vec_each(process, &tree->targets->processes)
		if (!(*process)->ended && !(*process)->is_bystander)
			return true;
	return tree->starting.len > 0;
}

int64_t tree_cpu_ns(struct tree *tree, bool as_of_tick)
{
	const struct sampler_config *config = tree->targets->config;
	int64_t total_ns = 0;
	if (config->adopter_pid == getpid() && !config->no_children)
		total_ns = reaped_cpu_ns() - config->inherited_cpu_ns;
	vec_each(entry, &tree->targets->processes) {
		struct process *process = *entry;
		if (process->is_bystander || process->ended)
			continue;
		total_ns += as_of_tick && live_process(process)->cpu_ns
				    ? live_process(process)->cpu_ns
				    : MAX(clock_ns(live_process(process)->cpu_clock), 0);
		total_ns += config->no_children ? 0 : live_process(process)->children_cpu_ns;
	}
	return total_ns;
}
