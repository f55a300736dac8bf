#include "sampler/proc/procfs.h"

#include <ctype.h>
#include <dirent.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "core/fd_budget.h"
#include "core/io.h"
#include "core/map.h"

#define MAX_FILE_BYTES (64 * MIB)
#define MAX_COMMAND_BYTES (32 * KIB)
#define PATH_BYTES 128

enum {
	FLAG_EXITING = 0x4,
	FLAG_FORK_NO_EXEC = 0x40,
	FLAG_KERNEL_THREAD = 0x200000
};

// How many more proc_files may stay open. Only the sampling thread uses them.
static size_t spare_descriptors;

void procfs_raise_file_limit(void)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return;
	struct rlimit raised = { limit.rlim_max, limit.rlim_max };
	// The other half is for modules.
	spare_descriptors = (setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised : limit).rlim_cur / 2;
	// Once a process has threads, each doubling of its descriptor table waits for RCU: 10-20
	// ms.
	int high = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, (int)MIN(spare_descriptors, 8191));
	fd_drop(&high);
}

static void format_path(char path[PATH_BYTES], const char *fmt, va_list args) PRINTF(2, 0);
static void format_path(char path[PATH_BYTES], const char *fmt, va_list args)
{
	format_to(path, PATH_BYTES, "/proc/");
	vsnprintf(path + strlen(path), PATH_BYTES - strlen(path), fmt, args);
}

static int open_va(int flags, const char *fmt, va_list args) PRINTF(2, 0);
static int open_va(int flags, const char *fmt, va_list args)
{
	char path[PATH_BYTES];
	format_path(path, fmt, args);
	return fd_counted(FD_FOR_PROC, open(path, flags | O_CLOEXEC));
}

#define OPEN_FORMATTED(fd, flags, fmt)                                                             \
	va_list args;                                                                              \
	va_start(args, fmt);                                                                       \
	scoped_fd fd = open_va(flags, fmt, args);                                                  \
	va_end(args)

int procfs_open(int flags, const char *fmt, ...)
{
	OPEN_FORMATTED(fd, flags, fmt);
	return fd_take(&fd);
}

bool procfs_read(struct text *out, const char *fmt, ...)
{
	OPEN_FORMATTED(fd, O_RDONLY, fmt);
	text_truncate(out, 0);
	return fd >= 0 && read_rest(fd, out, MAX_FILE_BYTES);
}

bool procfs_link(char *buffer, size_t size, const char *fmt, ...)
{
	char path[PATH_BYTES];
	va_list args;
	va_start(args, fmt);
	format_path(path, fmt, args);
	va_end(args);
	ssize_t length = readlink(path, buffer, size - 1);
	buffer[MAX(length, 0)] = '\0';
	return length > 0;
}

bool procfs_list(struct ids *out, const char *fmt, ...)
{
	OPEN_FORMATTED(fd, O_RDONLY | O_DIRECTORY, fmt);
	out->len = 0;
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	if (!dir)
		return false;
	fd_take(&fd);
	for (const struct dirent *entry; (entry = readdir(dir));)
		if (isdigit((unsigned char)entry->d_name[0]))
			vec_push(out, (int)strtol(entry->d_name, NULL, 10));
	closedir(dir);
	return true;
}

bool proc_file_keep(struct proc_file *file, int fd)
{
	if (!spare_descriptors || !fd_may_keep(fd))
		return false;
	spare_descriptors--;
	file->fd_plus_one = fd + 1;
	return true;
}

bool proc_file_read(struct proc_file *file, int pid, int tid, const char *name, char *buffer,
		    size_t size)
{
	int fd = file->fd_plus_one ? file->fd_plus_one - 1
				   : procfs_open(O_RDONLY, "%d/task/%d/%s", pid, tid, name);
	if (fd < 0)
		return false;
	ssize_t length = pread(fd, buffer, size - 1, 0);
	int saved = errno;
	buffer[MAX(length, 0)] = '\0';
	if (!file->fd_plus_one && !proc_file_keep(file, fd))
		close(fd);
	errno = saved;
	return length >= 0;
}

void proc_file_close(struct proc_file *file)
{
	if (!file->fd_plus_one)
		return;
	close(file->fd_plus_one - 1);
	file->fd_plus_one = 0;
	spare_descriptors++;
}

const char *procfs_field(const char *text, const char *key)
{
	for (const char *line = text; line; line = strchr(line, '\n')) {
		line += *line == '\n';
		if (starts_with(line, key))
			return line + strlen(key) + strspn(line + strlen(key), " \t");
	}
	return NULL;
}

int64_t procfs_number(const char *text, const char *key, int base)
{
	const char *value = procfs_field(text, key);
	return value ? (int64_t)strtoull(value, NULL, base) : -1;
}

int64_t procfs_bytes_read(const char *io)
{
	// gVisor of 2022 drops the first letter.
	return procfs_number(io, starts_with(io, "char:") ? "char:" : "rchar:", 10);
}

// There are 49 of these for each thread, and strtoull() takes 200 instructions over one.
static uint64_t next_field(const char **cursor)
{
	const char *at = *cursor + (**cursor == ' ');
	bool is_negative = *at == '-';
	uint64_t value = 0;
	for (at += is_negative; *at >= '0' && *at <= '9'; at++)
		value = value * 10 + (uint64_t)(*at - '0');
	*cursor = at;
	return is_negative ? -value : value;
}

bool task_stat_parse(const char *text, struct task_stat *stat)
{
	// The name may hold anything, parentheses and spaces included.
	const char *name = strchr(text, '('), *rest = strrchr(text, ')');
	if (!name || !rest || rest < name || strnlen(rest, 4) < 4)
		return false;
	uint64_t field[53] = { 0 }; // numbered as in proc(5)
	const char *cursor = rest + 3;
	for (size_t i = 4; i < ARRAY_SIZE(field); i++)
		field[i] = next_field(&cursor);
	const uint64_t tick_ns = SECOND / 100, most = INT64_MAX / 4;
	*stat = (struct task_stat){
		.state = rest[2],
		.parent_pid = (int)field[4],
		.is_kernel_thread = field[9] & FLAG_KERNEL_THREAD,
		.is_exiting = field[9] & FLAG_EXITING,
		.has_not_execed = field[9] & FLAG_FORK_NO_EXEC,
		.user_ns = (int64_t)MIN(field[14] * tick_ns, most),
		.system_ns = (int64_t)MIN(field[15] * tick_ns, most),
		.children_cpu_ns = (int64_t)MIN((field[16] + field[17]) * tick_ns, most),
		.thread_count = (int)field[20],
		.start_ns = (int64_t)MIN(field[22] * tick_ns, most),
		.minor_faults = (int64_t)field[10],
		.major_faults = (int64_t)field[12],
		.resident_pages = (int64_t)MIN(field[24], UINT32_MAX * 16UL),
		.virtual_bytes = field[23],
		.image = { field[26], field[27], field[28] },
		.blocked_signals = field[32],
		.ignored_signals = field[33],
		.caught_signals = field[34],
		.exit_signal = (int)field[38],
		.processor = (int)field[39],
		.wait_status = (int)field[52],
	};
	memcpy(stat->name, name + 1, MIN((size_t)(rest - name - 1), sizeof(stat->name) - 1));
	return true;
}

bool task_stat_complete(int pid, int tid, struct task_stat *stat)
{
	if (procfs_features()->full_stat)
		return true;
	stat->caught_signals = UINT64_MAX;
	scoped_fd fd = procfs_open(O_RDONLY, "%d/task/%d/auxv", pid, tid);
	if (fd < 0) {
		stat->image[0] = stat->image[1] =
			1; // as Linux shows them without the right to trace
		return errno == EACCES || errno == EPERM;
	}
	Elf64_auxv_t entries[64];
	ssize_t size = read(fd, entries, sizeof(entries));
	// The list holds the addresses of the program, its loader and its stack.
	if (size > (ssize_t)sizeof(*entries))
		stat->image[0] = stat->image[2] = hash_bytes(entries, (size_t)size) | 1;
	else
		stat->virtual_bytes = 0; // it has begun to exit since
	return true;
}

static bool read_stat_alone(int pid, int tid, struct task_stat *stat)
{
	scoped_text text = { 0 };
	return procfs_read(&text, "%d/task/%d/stat", pid, tid) &&
	       task_stat_parse(text_string(&text), stat);
}

bool task_stat_read(int pid, int tid, struct task_stat *stat)
{
	return read_stat_alone(pid, tid, stat) && task_stat_complete(pid, tid, stat);
}

bool process_stat_read(int pid, struct task_stat *stat)
{
	return task_stat_read(pid, pid, stat);
}

int procfs_namespace_id(int pid, int tid)
{
	scoped_text status = { 0 };
	if (!procfs_read(&status, "%d/task/%d/status", pid, tid))
		return 0;
	char *cursor = (char *)procfs_field(status.at, "NSpid:");
	int id = tid;
	while (cursor && *cursor && *cursor != '\n' &&
	       isdigit((unsigned char)cursor[*cursor == '\t']))
		id = (int)strtol(cursor, &cursor, 10);
	return id;
}

void procfs_command(int tid, bool first_word_only, struct text *out)
{
	scoped_text words = { 0 };
	scoped_fd fd = procfs_open(O_RDONLY, "%d/cmdline", tid);
	if (fd < 0 || !read_rest(fd, &words, MAX_COMMAND_BYTES))
		return;
	// A program that rewrites its title leaves one word and a tail of NULs.
	while (words.len && !words.at[words.len - 1])
		words.len--;
	if (first_word_only || strlen(words.at) == words.len) {
		text_bytes(out, words.at, first_word_only ? strcspn(words.at, " ") : words.len);
		return;
	}
	for (size_t at = 0; at < words.len; at += strlen(words.at + at) + 1) {
		text_add(out, at ? " " : "");
		text_shell_word(out, words.at + at);
	}
}

// gVisor lists no threads through a main thread that has exited, but does through any other. Those
// have the ids that were given out after the process's own.
bool procfs_threads(int pid, struct ids *out)
{
	enum {
		IDS_TRIED = 1024
	};
	struct task_stat stat;
	if (procfs_list(out, "%d/task", pid) && out->len)
		return true;
	if (!read_stat_alone(pid, pid, &stat) || !task_is_dead(&stat) || stat.thread_count < 2)
		return false;
	// Signal 0 is not sent: it only asks whether the thread is there.
	for (int tid = pid + 1; tid <= pid + IDS_TRIED; tid++)
		if (syscall(SYS_tgkill, pid, tid, 0) == 0 && procfs_list(out, "%d/task", tid))
			return true;
	return false;
}

bool procfs_descends_from(int pid, int ancestor)
{
	enum {
		MAX_ANCESTORS = 64
	};
	struct task_stat stat;
	for (int depth = 0;
	     depth < MAX_ANCESTORS && pid != ancestor && process_stat_read(pid, &stat); depth++)
		pid = stat.parent_pid;
	return pid == ancestor;
}

static void find_children_by_scan(int pid, struct ids *out)
{
	scoped_vec struct ids all = { 0 };
	procfs_list(&all, ".");
	struct task_stat stat;
	vec_each(other, &all)
		if (read_stat_alone(*other, *other, &stat) && stat.parent_pid == pid)
			vec_push(out, *other);
}

void procfs_children(int pid, int tid, struct ids *out)
{
	if (!procfs_features()->children) {
		find_children_by_scan(pid, out);
		return;
	}
	scoped_vec struct ids threads = { 0 };
	if (tid)
		vec_push(&threads, tid);
	else
		procfs_threads(pid, &threads);
	scoped_text text = { 0 };
	vec_each(thread, &threads) {
		if (!procfs_read(&text, "%d/task/%d/children", pid, *thread))
			continue;
		char *cursor = text.at;
		for (int child; (child = (int)strtol(cursor, &cursor, 10)) > 0;)
			vec_push(out, child);
	}
}

int procfs_last_pid(void)
{
	static int fd = -1;
	bool is_new = fd < 0;
	if (is_new)
		fd = procfs_open(O_RDONLY, "loadavg");
	char text[96] = "";
	const char *last = pread(fd, text, sizeof(text) - 1, 0) > 0 ? strrchr(text, ' ') : NULL;
	if (is_new && !fd_may_keep(fd))
		fd_drop(&fd);
	return last ? (int)strtol(last, NULL, 10) : 0;
}

static struct proc_features features;

static bool has_file(const char *name)
{
	scoped_fd fd = procfs_open(O_RDONLY, "%d/task/%d/%s", getpid(), getpid(), name);
	return fd >= 0 || errno != ENOENT;
}

// A file that is there but cannot be read just now is taken to be as on Linux.
static void probe_features(void)
{
	scoped_text text = { 0 };
	int self = getpid();
	struct task_stat stat;
	// With scheduler statistics switched off the file exists, and holds zeros.
	features.schedstat = procfs_read(&text, "%d/task/%d/schedstat", self, self)
				     ? !starts_with(text.at, "0 0 0")
				     : errno != ENOENT;
	features.children = has_file("children");
	features.syscall = has_file("syscall");
	features.wait_channel = has_file("wchan");
	features.switch_counts = !procfs_read(&text, "%d/status", self) ||
				 procfs_field(text.at, "voluntary_ctxt_switches:");
	features.full_stat = !read_stat_alone(self, self, &stat) || stat.image[0];
}

const struct proc_features *procfs_features(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, probe_features);
	return &features;
}
