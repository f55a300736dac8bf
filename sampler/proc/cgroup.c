#include "sampler/proc/cgroup.h"

#include <fcntl.h>

#include "core/io.h"
#include "sampler/proc/procfs.h"

enum {
	FILE_BYTES = 512
};

// Each line is a number, its controllers with commas between, and a name. Version 2 lists none.
bool cgroup_find(struct cgroup *group, const struct process *process, const char *controller)
{
	*group = (struct cgroup){ process->targets->config->sysfs ?: "/sys",
				  .controller = controller };
	scoped_text lines = { 0 };
	procfs_read(&lines, "%d/cgroup", process->live_tid);
	const char *name = NULL;
	for (char *rest = lines.at, *line; !group->is_v1 && (line = strsep(&rest, "\n"));) {
		strsep(&line, ":");
		char *list = strsep(&line, ":");
		name = line && !*list ? line : name;
		for (const char *each; line && (each = strsep(&list, ","));)
			group->is_v1 |= same_string(each, controller);
		name = group->is_v1 ? line : name;
	}
	text_add(&group->name, name ?: "");
	return name != NULL;
}

void cgroup_fini(struct cgroup *group)
{
	text_fini(&group->name);
}

bool cgroup_go_up(struct cgroup *group)
{
	const char *slash = strrchr(text_string(&group->name), '/');
	if (slash)
		text_truncate(&group->name, (size_t)(slash - group->name.at));
	return slash != NULL;
}

char *cgroup_file(const struct cgroup *group, const char *v1, const char *v2)
{
	return must_format("%s/fs/cgroup/%s%s/%s", group->sysfs,
			   group->is_v1 ? group->controller : "", text_string(&group->name),
			   group->is_v1 ? v1 : v2);
}

static void read_file(const char *path, char text[FILE_BYTES])
{
	scoped_fd fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	text[read_at(fd, text, FILE_BYTES - 1, 0)] = '\0';
}

int64_t cgroup_read_number(const char *path, const char *key)
{
	char text[FILE_BYTES];
	read_file(path, text);
	return procfs_number(text, key, 10);
}

// Of one CPU, or 0 if it has none. Version 2 has the quota and its period in one file.
static int64_t quota_percent(const struct cgroup *group)
{
	char text[FILE_BYTES], *rest;
	scoped_free char *quota_file = cgroup_file(group, "cpu.cfs_quota_us", "cpu.max");
	read_file(quota_file, text);
	int64_t quota = strtoll(text, &rest, 10);
	if (quota > 0 && group->is_v1) {
		scoped_free char *period_file = cgroup_file(group, "cpu.cfs_period_us", NULL);
		read_file(period_file, rest = text);
	}
	int64_t period = strtoll(rest, NULL, 10);
	return quota > 0 && period > 0 ? MAX(MIN(quota, INT32_MAX) * 100 / period, 1) : 0;
}

struct cpu_quota cgroup_read_quota(const struct process *process)
{
	struct cpu_quota quota = { 0 };
	scoped(cgroup_fini) struct cgroup group;
	for (bool more = cgroup_find(&group, process, "cpu"); more; more = cgroup_go_up(&group)) {
		int64_t percent = quota_percent(&group);
		if (!percent || (quota.group && percent >= quota.percent))
			continue;
		scoped_free char *stat = cgroup_file(&group, "cpu.stat", "cpu.stat");
		int64_t throttled = cgroup_read_number(stat, group.is_v1 ? "throttled_time "
									 : "throttled_usec ");
		quota = (struct cpu_quota){ hash_bytes(stat, strlen(stat)) | 1, percent,
					    MIN(MAX(throttled, 0),
						group.is_v1 ? FOREVER : FOREVER / MICROSECOND) *
						    (group.is_v1 ? 1 : MICROSECOND) };
	}
	return quota;
}
