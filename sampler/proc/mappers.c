#include "sampler/proc/mappers.h"

#include <dirent.h>
#include <fcntl.h>

#include "sampler/collect/departures.h"
#include "sampler/proc/procfs.h"

// A list of mappings takes up to 2 ms to read, and a dump searches ten times.
#define KEPT_NS SECOND

// clang-format off
static const struct cause
	left_locked = { "owner-exited", "wants ", ", which was probably left locked by a process that has ended",
		"do not kill a process that may hold it; a robust mutex or a file lock is released when its holder dies" },
	sharer_killed = { "partner-failed", "waits on ", ", which it shared with a process that was killed",
		"do not kill a process that others wait for, or wait with a timeout and check that it lives" },
	left_alone = { "partner-failed", "waits on ", ", which is meant to be shared, but no other process has it",
		"start the other process; if one has ended while it held this, make it anew" },
	not_shared = { "not-shared", "waits on ", ", which is meant for several processes but lies in private memory",
		"put it in memory from mmap(MAP_SHARED) or shm_open()" };
// clang-format on

struct range {
	uint64_t device, inode, first, end; // the last two are in the file
};

struct mapper {
	int64_t start_ns;
	bool is_readable;
	VEC(struct range) shared;
};

struct mappers {
	int64_t since_ns;
	struct map by_pid;
	VEC(struct mapper *) all;
};

static void mappers_fini(void *state)
{
	struct mappers *mappers = state;
	vec_each(mapper, &mappers->all) {
		vec_fini(&(*mapper)->shared);
		free(*mapper);
	}
	vec_fini(&mappers->all);
	map_fini(&mappers->by_pid);
}

static const struct mapper *mapper_of(const struct targets *targets, int pid, int tid,
				      int64_t start_ns)
{
	static const struct part part = { sizeof(struct mappers), mappers_fini };
	struct mappers *mappers = targets_part(targets, &part);
	if (targets->current.ns - mappers->since_ns > KEPT_NS) {
		mappers_fini(mappers);
		mappers->since_ns = targets->current.ns;
	}
	struct mapper *mapper =
		map_get_pointer(&mappers->by_pid, (uint64_t)pid, (uint64_t)start_ns);
	if (mapper)
		return mapper;
	mapper = must_calloc(1, sizeof(*mapper));
	vec_push(&mappers->all, mapper);
	map_put_pointer(&mappers->by_pid, (uint64_t)pid, (uint64_t)start_ns, mapper);
	scoped_text text = { 0 };
	scoped_vec struct mappings mappings = { 0 };
	mapper->is_readable = procfs_read(&text, "%d/maps", tid) && text.len;
	if (mapper->is_readable)
		maps_parse(text.at, &mappings);
	vec_each(mapping, &mappings)
		if (mapping->shared)
			vec_push(&mapper->shared,
				 { mapping->device, mapping->inode, mapping->offset,
				   mapping->offset + mapping->end - mapping->start });
	return mapper;
}

// The processes that have one piece of shared memory.
struct circle {
	uint64_t device, inode, offset;
	bool is_open; // it has a name, so that others may yet come
	bool has_unseen, has_handlers, has_kill;
	struct ids pids;
};

struct circles {
	VEC(struct circle) all;
};

static void circles_fini(void *state)
{
	struct circles *circles = state;
	vec_each(circle, &circles->all)
		vec_fini(&circle->pids);
	vec_fini(&circles->all);
}

static bool has_memory(const struct mapper *mapper, const struct circle *circle)
{
	vec_each(range, &mapper->shared)
		if (range->inode == circle->inode && range->device == circle->device &&
		    circle->offset >= range->first && circle->offset < range->end)
			return true;
	return false;
}

// sem_open() maps its file under a first name that it then removes, so "(deleted)" says nothing.
static bool has_name(const struct process *process, const struct mapping *memory)
{
	if (same_string(memory->path, "/dev/zero") || starts_with(memory->path, "[anon_shmem"))
		return false;
	if (!memory->deleted || !starts_with(memory->path, "/dev/shm/"))
		return true;
	scoped_fd fd = procfs_open(O_RDONLY | O_DIRECTORY, "%d/root/dev/shm", process->live_tid);
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);
	if (!folder)
		return true;
	fd_take(&fd);
	const struct dirent *entry;
	while ((entry = readdir(folder)) && entry->d_ino != memory->inode)
		;
	bool found = entry;
	closedir(folder);
	return found;
}

// Memory with no name passes by fork, or to a child while it still has one.
static bool is_relative(const struct process *process, int pid, const struct task_stat *stat)
{
	return pid == process->stat.parent_pid || stat->parent_pid == process->pid ||
	       (stat->parent_pid == process->stat.parent_pid && stat->parent_pid > 1) ||
	       memcmp(stat->image, process->stat.image, sizeof(stat->image)) == 0;
}

static void add_strangers(const struct process *process, struct circle *circle)
{
	scoped_vec struct ids pids = { 0 };
	procfs_list(&pids, ".");
	vec_each(pid, &pids) {
		const struct process *watched = targets_process(process->targets, *pid);
		struct task_stat stat;
		if ((watched && !watched->ended) || *pid == getpid() ||
		    !process_stat_read(*pid, &stat) || stat.is_kernel_thread ||
		    (task_is_dead(&stat) && stat.thread_count < 2))
			continue;
		bool is_kin = is_relative(process, *pid, &stat);
		// One in uninterruptible sleep may hold the lock that reading its mappings takes.
		const struct mapper *mapper =
			(is_kin || circle->is_open) && stat.state != 'D'
				? mapper_of(process->targets, *pid, *pid, stat.start_ns)
				: NULL;
		if (mapper && has_memory(mapper, circle))
			vec_push(&circle->pids, *pid);
		else if (is_kin && !(mapper && mapper->is_readable))
			circle->has_unseen |= *pid == process->stat.parent_pid
						      ? process->stat.has_not_execed
						      : stat.has_not_execed;
	}
}

static void add_watched(const struct process *waiter, struct circle *circle)
{
	vec_each(entry, &waiter->targets->processes) {
		const struct process *process = *entry;
		if (process->ended)
			continue;
		const struct mapper *mapper =
			process->memory_blocked
				? NULL
				: mapper_of(process->targets, process->pid, process->live_tid,
					    process->stat.start_ns);
		if (process != waiter && mapper && mapper->is_readable &&
		    !has_memory(mapper, circle))
			continue;
		vec_push(&circle->pids, process->pid);
		circle->has_kill |= departures_include_kill(process);
		vec_each(thread, &process->threads)
			circle->has_handlers |= ((*thread)->stat.caught_signals &
						 (ORDER_SIGNALS | SIGNAL_BIT(SIGCHLD))) != 0;
	}
}

// Once in a search, since a pool's workers all wait on the same.
static const struct circle *circle_of(struct search *search, const struct process *process,
				      const struct mapping *memory, uint64_t address)
{
	static const struct part part = { sizeof(struct circles), circles_fini };
	struct circles *circles = part_of(&search->parts, &part);
	struct circle circle = { memory->device, memory->inode,
				 .offset = (memory->offset + address - memory->start) &
					   -(uint64_t)PAGE_BYTES };
	vec_each(known, &circles->all)
		if (known->inode == circle.inode && known->device == circle.device &&
		    known->offset == circle.offset)
			return known;
	circle.is_open = has_name(process, memory);
	circle.has_unseen = !search->everyone;
	add_watched(process, &circle);
	if (search->everyone)
		add_strangers(process, &circle);
	vec_push(&circles->all, circle);
	return &vec_last(&circles->all);
}

// Idle workers wait on a semaphore too, so it takes a sign that this is more.
static const struct cause *cause_of(const struct thread *thread, const struct circle *circle)
{
	const struct wait *wait = &thread->seen.wait;
	if (wait_class(wait) == CLASS_LOCK)
		return wait->to_read && wait->readers ? NULL : &left_locked;
	if (circle->has_kill)
		return &sharer_killed;
	return circle->pids.len == 1 && !circle->has_unseen && thread->seen.is_main ? &left_alone
										    : NULL;
}

static void refine_private(struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	scoped_vec struct ids children = { 0 };
	wait->shared = false;
	if (wait->cause || !thread->seen.is_main ||
	    (wait->kind != &wait_semaphore && wait->kind != &wait_condition &&
	     wait->kind != &wait_barrier))
		return;
	procfs_children(thread->process->pid, 0, &children);
	if (children.len || thread->process->stat.has_not_execed)
		wait->cause = &not_shared;
}

static const struct mapping *memory_at(const struct thread *thread, uint64_t address)
{
	struct space *space = thread->process->view.space;
	static const struct part part = { .size = sizeof(int64_t) };
	int64_t *read_ns = process_part(thread->process, &part),
		now = thread->process->targets->current.ns;
	// What the list has there may have been unmapped since.
	if (!maps_find(&space->mappings, address) ||
	    (*read_ns < thread->seen_ns && now - *read_ns > KEPT_NS)) {
		space_refresh(space);
		*read_ns = now;
	}
	return maps_find(&space->mappings, address);
}

bool find_mappers(struct search *search, struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	uint64_t address =
		thread->seen.call.number == SYS_futex ? thread->seen.call.args[0] : wait->address;
	bool is_lock = wait_class(wait) == CLASS_LOCK;
	const struct mapping *memory =
		is_lock || wait_class(wait) == CLASS_WAKE ? memory_at(thread, address) : NULL;
	if (!memory)
		return false;
	if (!memory->shared) {
		refine_private(thread);
		return true;
	}
	const struct circle *circle = circle_of(search, thread->process, memory, address);
	vec_each(pid, &circle->pids)
		vec_push(&wait->holders, { .pid = *pid });
	wait->holders_are_suspects = true;
	// By this the judge knows it as one object, at whatever address each process has it.
	wait->inode = (memory->inode << 32) + memory->offset + wait->address - memory->start;
	wait->cause = wait->cause ?: cause_of(thread, circle);
	// A signal handler may post a semaphore, or set off whatever does.
	bool is_sure = !circle->is_open && !circle->has_unseen &&
		       (is_lock || (wait->cause && !circle->has_handlers));
	wait->certainty = is_sure ? CERTAINTY_LIKELY : CERTAINTY_POSSIBLE;
	return true;
}
