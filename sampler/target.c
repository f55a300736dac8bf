#include "sampler/target.h"

#include "symbolize/runtimes/runtimes.h"

void targets_init(struct targets *targets, const struct sampler_config *config,
		  const struct system *system)
{
	*targets = (struct targets){
		.config = config,
		.system = system,
		.modules = module_cache_new(&config->debug),
		.context = { &targets->notes, &targets->current,
			     .without = config->without_runtime },
	};
	module_cache_use_tables(targets->modules, runtimes_open_tables);
}

void targets_fini(struct targets *targets)
{
	vec_each(process, &targets->processes)
		process_free(*process);
	vec_fini(&targets->processes);
	map_fini(&targets->by_pid);
	map_fini(&targets->by_tid);
	notes_fini(&targets->notes);
	parts_fini(&targets->context.parts);
	module_cache_free(targets->modules);
}

struct gpu_list {
	struct gpu_devices devices;
	bool is_made;
};

static void gpu_list_fini(void *list)
{
	gpu_devices_fini(&((struct gpu_list *)list)->devices);
}

const struct gpu_devices *targets_gpus(struct targets *targets)
{
	static const struct part part = { sizeof(struct gpu_list), gpu_list_fini };
	struct gpu_list *list = targets_part(targets, &part);
	if (!list->is_made)
		gpu_devices_list(&list->devices, targets->config->sysfs ?: "/sys");
	list->is_made = true;
	return &list->devices;
}

struct process *process_new(struct targets *targets, int pid)
{
	struct process *process = must_malloc(sizeof(*process));
	*process = (struct process){
		.targets = targets,
		.id = ++targets->last_id,
		.pid = pid,
		.live_tid = pid,
		.rank = UNKNOWN,
		.world_size = UNKNOWN,
		.exit_status = UNKNOWN,
		.start = targets->previous,
		.view = { &targets->context, .pid = pid, .start_ns = targets->previous.ns },
	};
	return process;
}

void process_list(struct process *process)
{
	map_put_pointer(&process->targets->by_pid, (uint64_t)process->pid, 0, process);
	vec_push(&process->targets->processes, process);
	process->targets->has_news = true;
}

void process_free(struct process *process)
{
	process->targets->has_news = true;
	if (targets_process(process->targets, process->pid) == process)
		map_remove(&process->targets->by_pid, (uint64_t)process->pid, 0);
	vec_each(thread, &process->threads)
		thread_free(*thread);
	vec_fini(&process->threads);
	parts_fini(&process->view.parts);
	space_free(process->view.space);
	free(process->command);
	free(process->title);
	free(process->refusal);
	free(process);
}

struct thread *thread_new(struct process *process, int tid)
{
	struct thread *thread = must_malloc(sizeof(*thread));
	*thread = (struct thread){
		.process = process,
		.id = ++process->targets->last_id,
		.tid = tid,
		.start = process->targets->previous,
		.seen = { &process->view, tid, tid == process->pid, tid, .call.number = NO_CALL },
	};
	view_set_wait(&thread->seen, NULL);
	return thread;
}

void thread_list(struct thread *thread)
{
	map_put_pointer(&thread->process->targets->by_tid, (uint64_t)thread->tid, 0, thread);
	vec_push(&thread->process->threads, thread);
	thread->process->targets->has_news = true;
}

void thread_free(struct thread *thread)
{
	struct targets *targets = thread->process->targets;
	targets->has_news = true;
	if (targets_thread(targets, thread->tid) == thread)
		map_remove(&targets->by_tid, (uint64_t)thread->tid, 0);
	parts_fini(&thread->seen.parts);
	vec_fini(&thread->seen.backtrace.frames);
	wait_clear(&thread->seen.wait);
	free(thread->given_name);
	vec_fini(&thread->kernel_frames);
	free(thread);
}

void process_set_rank(struct process *process, struct rank_identity identity)
{
	process->rank = identity.rank;
	process->world_size = identity.world_size;
	process->view.is_rank = identity.rank >= 0;
}

bool process_has_execed(const struct process *process, const struct task_stat *stat)
{
	return stat->virtual_bytes &&
	       memcmp(stat->image, process->stat.image, sizeof(stat->image)) != 0;
}

struct thread *process_thread_by_own_id(const struct process *process, int own_tid)
{
	struct thread *found = targets_thread(process->targets, own_tid);
	if (!process->in_pid_namespace)
		return found && found->process == process && !found->ended ? found : NULL;
	vec_each(thread, &process->threads)
		if (!(*thread)->ended && (*thread)->seen.own_tid == own_tid)
			return *thread;
	return NULL;
}

struct thread *holder_thread(const struct targets *targets, const struct holder *holder)
{
	if (holder->tid)
		return targets_thread(targets, holder->tid);
	const struct process *process = targets_process(targets, holder->pid);
	return process && process->threads.len == 1 ? process->threads.at[0] : NULL;
}

void thread_ask_name(struct thread *thread)
{
	scoped_text name = { 0 };
	if (!runtimes_name_thread(&thread->seen, &name))
		return;
	free(thread->given_name);
	thread->given_name = must_strdup(name.at);
}

int process_own_pid(const struct process *process)
{
	for (size_t i = 0; process->in_pid_namespace && i < process->threads.len; i++)
		if (process->threads.at[i]->tid == process->pid)
			return process->threads.at[i]->seen.own_tid;
	return process->pid;
}
