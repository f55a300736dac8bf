// Reading /proc. Any of it can vanish at any time, so failure is ordinary and sets only errno.
// A failure for want of descriptors is also counted, in core/fd_budget.h.
// A thread's files are reached as /proc/PID/task/TID/NAME.
#pragma once

#include "core/text.h"
#include "core/vec.h"
#include "sampler/task_stat.h"

// A thread's file that is read often. It stays open while there are descriptors to spare.
struct proc_file {
	int fd_plus_one;
};

// Raises the descriptor limit as far as allowed. Call it after the command has been forked, and
// before the first thread is started.
void procfs_raise_file_limit(void);

// Fills `buffer` with a string.
bool proc_file_read(struct proc_file *file, int pid, int tid, const char *name, char *buffer,
		    size_t size);
// Takes over a descriptor that only saves or adds something, if there are some to spare.
bool proc_file_keep(struct proc_file *file, int fd);
void proc_file_close(struct proc_file *file);

// Each takes a path below /proc. procfs_read() replaces *out.
int procfs_open(int flags, const char *fmt, ...) PRINTF(2, 3);
bool procfs_read(struct text *out, const char *fmt, ...) PRINTF(2, 3);
bool procfs_link(char *buffer, size_t size, const char *fmt, ...) PRINTF(3, 4);
bool procfs_list(struct ids *out, const char *fmt, ...)
	PRINTF(2, 3); // the entries that are numbers

// In "Key:\tvalue" lines: the text after `key`, which includes its colon, or NULL.
const char *procfs_field(const char *text, const char *key);
int64_t procfs_number(const char *text, const char *key, int base); // -1 if missing

// From an `io` file, or -1.
int64_t procfs_bytes_read(const char *io);

bool task_stat_parse(const char *text, struct task_stat *stat);
// Fills in what a /proc without full_stat leaves out, from other files or with the safe guess.
bool task_stat_complete(int pid, int tid, struct task_stat *stat);
bool task_stat_read(int pid, int tid, struct task_stat *stat);
bool process_stat_read(int pid, struct task_stat *stat);

// A thread's id in its own pid namespace, or 0.
int procfs_namespace_id(int pid, int tid);

// The command line, quoted as for a shell, or just its first word.
void procfs_command(int tid, bool first_word_only, struct text *out);

// The ids of a process's threads, zombies included.
bool procfs_threads(int pid, struct ids *out);

// Whether a process is that one, or below it.
bool procfs_descends_from(int pid, int ancestor);

// Appends the children of one thread, or with tid 0 of the whole process, zombies included.
void procfs_children(int pid, int tid, struct ids *out);

// The id that the kernel gave out last. Some sandboxes always say 0. For the sampling thread only.
int procfs_last_pid(void);

// What this kernel's /proc has, as some sandboxes and kernel configurations lack these.
struct proc_features {
	bool schedstat, children, syscall;
	bool wait_channel;
	bool switch_counts; // in `status`
	bool full_stat;	    // else `stat` has zeros for addresses, signals and the exit status
};
const struct proc_features *procfs_features(void);

static inline bool procfs_shows_wake_ups(void)
{
	return procfs_features()->schedstat || procfs_features()->switch_counts;
}
