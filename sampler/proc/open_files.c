#include "sampler/proc/open_files.h"

#include <errno.h>
#include <sys/socket.h>

#include "sampler/proc/descriptor.h"

// Nobody may list the descriptors of a zombie or a kernel thread, which have none.
static void add_unreadable(struct open_files *index, int pid)
{
	struct task_stat stat;
	if (process_stat_read(pid, &stat) && !stat.is_kernel_thread &&
	    (!task_is_dead(&stat) || stat.thread_count > 1))
		vec_push(&index->unreadable, pid);
}

static void add_process(struct open_files *index, int pid, int tid)
{
	scoped_vec struct ids fds = { 0 };
	if (pid == getpid())
		return;
	if (!procfs_list(&fds, "%d/fd", tid) && errno == EACCES)
		add_unreadable(index, pid);
	vec_each(fd, &fds) {
		struct stat st;
		if (descriptor_stat(tid, *fd, &st)) {
			vec_push(&index->entries,
				 { st.st_ino, st.st_dev, pid, tid, *fd, S_ISSOCK(st.st_mode) });
		} else if (errno == EACCES) {
			add_unreadable(index, pid);
			return;
		}
	}
}

static void open_files_fini(void *state)
{
	struct open_files *index = state;
	vec_fini(&index->entries);
	vec_fini(&index->unreadable);
	vec_fini(&index->receivers);
}

static int compare_files(const void *first, const void *second)
{
	const struct open_file *a = first, *b = second;
	return COMPARE(a->inode, b->inode) ?: COMPARE(a->pid, b->pid) ?: COMPARE(a->fd, b->fd);
}

struct open_files *open_files_of(struct search *search, const struct targets *targets)
{
	static const struct part part = { sizeof(struct open_files), open_files_fini };
	struct open_files *index = part_of(&search->parts, &part);
	if (index->is_built)
		return index;
	index->is_built = true;
	vec_each(process, &targets->processes)
		if (!(*process)->ended)
			add_process(index, (*process)->pid, (*process)->live_tid);
	scoped_vec struct ids pids = { 0 };
	if (search->everyone)
		procfs_list(&pids, ".");
	vec_each(pid, &pids)
		if (!targets_process(targets, *pid) || targets_process(targets, *pid)->ended)
			add_process(index, *pid, *pid);
	vec_sort(&index->entries, compare_files);
	return index;
}

size_t open_files_find(const struct open_files *index, uint64_t inode, size_t *first)
{
	*first = inode ? vec_count_up_to(&index->entries, inode - 1) : 0;
	return vec_count_up_to(&index->entries, inode);
}

// -1 if the socket has no such count.
static int64_t descriptors_waiting(int tid, int fd)
{
	scoped_text info = { 0 };
	return procfs_read(&info, "%d/fdinfo/%d", tid, fd) ? procfs_number(info.at, "scm_fds:", 10)
							   : -1;
}

bool open_files_find_receivers(struct open_files *index)
{
	scoped_fd own = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (descriptors_waiting(getpid(), own) < 0)
		return false;
	vec_each(file, &index->entries)
		if (!index->knows_receivers && file->is_socket &&
		    descriptors_waiting(file->tid, file->fd) > 0)
			vec_push(&index->receivers, *file);
	index->knows_receivers = true;
	return true;
}
