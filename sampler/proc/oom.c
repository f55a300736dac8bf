#include "sampler/proc/oom.h"

#include "sampler/proc/cgroup.h"

#define REFRESH_PERIOD_NS SECOND
// The count rises when the signal is sent, and freeing a large process's memory takes seconds.
#define LONGEST_DEATH_NS (20 * SECOND)

enum {
	MAX_GROUPS = 64
};

struct group {
	char *name;
	char *file; // that has the count, or NULL
	int64_t first_kills, kills, unclaimed;
	int64_t rose_ns;
};

struct groups {
	VEC(struct group *) all;
	int64_t refreshed_ns;
};

static void groups_fini(void *state)
{
	struct groups *groups = state;
	vec_each(group, &groups->all) {
		free((*group)->name);
		free((*group)->file);
		free(*group);
	}
	vec_fini(&groups->all);
}

static struct groups *groups_of(const struct targets *targets)
{
	static const struct part part = { sizeof(struct groups), groups_fini };
	return targets_part(targets, &part);
}

static struct group **group_of(const struct process *process)
{
	static const struct part part = { .size = sizeof(struct group *) };
	return process_part(process, &part);
}

// -1 if there is no such file.
static int64_t read_kills(const char *file)
{
	return cgroup_read_number(file, "oom_kill ");
}

// A group without the controller is counted in the one above.
static char *find_file(struct cgroup *cgroup)
{
	do {
		char *file = cgroup_file(cgroup, "memory.oom_control", "memory.events");
		if (read_kills(file) >= 0)
			return file;
		free(file);
	} while (cgroup_go_up(cgroup));
	return NULL;
}

void oom_watch(struct process *process)
{
	struct groups *groups = groups_of(process->targets);
	scoped(cgroup_fini) struct cgroup cgroup;
	if (!cgroup_find(&cgroup, process, "memory"))
		return;
	const char *name = text_string(&cgroup.name);
	vec_each(group, &groups->all)
		if (same_string((*group)->name, name))
			*group_of(process) = *group;
	if (*group_of(process) || groups->all.len >= MAX_GROUPS)
		return;
	struct group *group = *group_of(process) = must_calloc(1, sizeof(*group));
	group->name = must_strdup(name);
	group->file = find_file(&cgroup);
	group->first_kills = group->kills = read_kills(group->file);
	vec_push(&groups->all, group);
}

static void refresh(struct group *group, int64_t now)
{
	int64_t kills = read_kills(group->file);
	if (now - group->rose_ns > LONGEST_DEATH_NS)
		group->unclaimed = 0;
	if (kills <= group->kills)
		return;
	group->unclaimed += kills - group->kills;
	group->kills = kills;
	group->rose_ns = now;
}

void oom_refresh(struct targets *targets)
{
	struct groups *groups = groups_of(targets);
	if (targets->current.ns - groups->refreshed_ns < REFRESH_PERIOD_NS)
		return;
	groups->refreshed_ns = targets->current.ns;
	vec_each(group, &groups->all)
		refresh(*group, targets->current.ns);
}

bool oom_claim(const struct process *process)
{
	struct group *group = *group_of(process);
	if (!group)
		return false;
	refresh(group, process->targets->current.ns);
	if (!group->unclaimed)
		return false;
	group->unclaimed--;
	return true;
}

bool oom_came_before_watching(const struct process *process)
{
	return *group_of(process) && (*group_of(process))->first_kills > 0;
}
