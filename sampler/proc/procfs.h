// Reading /proc. Any of it can vanish at any time, so failure is ordinary and sets only errno.
// A failure for want of descriptors is also counted, in core/fd_budget.h.
// A thread's files are reached as /proc/PID/task/TID/NAME.
#pragma once

#include "core/text.h"
#include "core/vec.h"

struct ids {
	int *at;
	size_t len, cap;
};

bool ids_contain(const struct ids *ids, int id);

// A thread's file that is read often. It stays open while there are descriptors to spare.
struct proc_file {
	int fd_plus_one;
};

// Raises the descriptor limit as far as allowed. Call it after the command has been forked.
void procfs_raise_file_limit(void);

// Fills `buffer` with a string.
bool proc_file_read(struct proc_file *file, int pid, int tid, const char *name, char *buffer,
		    size_t size);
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

struct task_stat {
	char name[64];
	char state;
	int parent_pid, thread_count, exit_signal, wait_status;
	bool is_kernel_thread, is_exiting, has_not_execed;
	int64_t user_ns, system_ns, children_cpu_ns;
	int64_t start_ns; // since boot
	int64_t minor_faults, major_faults, resident_pages;
	uint64_t virtual_bytes;
	uint64_t image[3]; // changes with each exec; image[2] is 0 without the right to trace
	uint64_t blocked_signals, ignored_signals, caught_signals; // bit N - 1 for signal N
	int processor;						   // where it ran last
};

bool task_stat_parse(const char *text, struct task_stat *stat);
// Fills in what a /proc without full_stat leaves out, from other files or with the safe guess.
bool task_stat_complete(int pid, int tid, struct task_stat *stat);
bool task_stat_read(int pid, int tid, struct task_stat *stat);
bool process_stat_read(int pid, struct task_stat *stat);

// A wait status as a shell shows it.
static inline int shell_status(int status)
{
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static inline bool task_is_dead(const struct task_stat *stat)
{
	return stat->state == 'Z' || stat->state == 'X';
}

// A thread's id in its own pid namespace, or 0.
int procfs_namespace_id(int pid, int tid);

// The command line, quoted as for a shell, or just its first word.
void procfs_command(int tid, bool first_word_only, struct text *out);

// The ids of a process's threads, zombies included.
bool procfs_threads(int pid, struct ids *out);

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
