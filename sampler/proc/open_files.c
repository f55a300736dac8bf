#include "sampler/proc/open_files.h"

#include <errno.h>

#include "sampler/proc/descriptor.h"

static void add_process(struct open_files *index, int pid, int tid)
{
	scoped_vec struct ids fds = { 0 };
	if (pid == getpid())
		return;
	if (!procfs_list(&fds, "%d/fd", tid) && errno == EACCES)
		vec_push(&index->unreadable, pid);
	vec_each(fd, &fds) {
		struct stat st;
		if (descriptor_stat(tid, *fd, &st)) {
			vec_push(&index->entries, { st.st_ino, st.st_dev, pid, tid, *fd });
		} else if (errno == EACCES) {
			vec_push(&index->unreadable, pid);
			return;
		}
	}
}

void open_files_build(struct open_files *index, const struct targets *targets, bool everyone)
{
	if (index->built)
		return;
	index->built = true;
	vec_each(process, &targets->processes)
		if (!(*process)->ended)
			add_process(index, (*process)->pid, (*process)->live_tid);
	scoped_vec struct ids pids = { 0 };
	if (everyone)
		procfs_list(&pids, ".");
	vec_each(pid, &pids)
		if (!targets_process(targets, *pid) || targets_process(targets, *pid)->ended)
			add_process(index, *pid, *pid);
	vec_sort(&index->entries, compare_leading_u64);
}

void open_files_fini(struct open_files *index)
{
	vec_fini(&index->entries);
	vec_fini(&index->unreadable);
	index->built = false;
}

size_t open_files_find(const struct open_files *index, uint64_t inode, size_t *first)
{
	*first = inode ? vec_count_up_to(&index->entries, inode - 1) : 0;
	return vec_count_up_to(&index->entries, inode);
}
