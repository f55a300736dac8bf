#include "sampler/proc/process_source.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "core/fd_budget.h"
#include "core/io.h"
#include "sampler/proc/access.h"
#include "sampler/proc/auxv.h"
#include "sampler/proc/probe.h"
#include "sampler/proc/procfs.h"

struct source {
	bool has_file; // /proc/PID/mem, only where process_vm_readv is denied
	int memory_fd;
	int memory_tid; // through which that was opened
	struct text told_maps;
};

static void source_fini(void *state)
{
	struct source *source = state;
	if (source->has_file)
		close(source->memory_fd);
	text_fini(&source->told_maps);
}

static struct source *source_of(const struct process *process)
{
	static const struct part part = { sizeof(struct source), source_fini };
	return process_part(process, &part);
}

struct text *process_told_maps(const struct process *process)
{
	return &source_of(process)->told_maps;
}

static ssize_t read_directly(int tid, uint64_t address, void *buffer, size_t size)
{
	struct iovec local = { buffer, size }, remote = { (void *)(uintptr_t)address, size };
	return process_vm_readv(tid, &local, 1, &remote, 1, 0);
}

// The thread through which the process was reached may have exited since the last tick.
static bool choose_live_thread(struct process *process)
{
	char byte;
	vec_each(thread, &process->threads) {
		if (!(*thread)->ended &&
		    (read_directly((*thread)->tid, 0, &byte, 1) >= 0 || errno == EFAULT)) {
			process->live_tid = (*thread)->tid;
			return true;
		}
	}
	return false;
}

// In gVisor the file dies with the thread through which it was opened.
static size_t read_memory_file(struct process *process, uint64_t address, void *buffer, size_t size)
{
	struct source *source = source_of(process);
	size_t got = read_at(source->memory_fd, buffer, size, address);
	if (got || source->memory_tid == process->live_tid)
		return got;
	int fd = procfs_open(O_RDONLY, "%d/mem", process->live_tid);
	if (fd < 0)
		return 0;
	close(source->memory_fd);
	source->memory_fd = fd;
	source->memory_tid = process->live_tid;
	return read_at(fd, buffer, size, address);
}

static size_t read_memory(void *context, uint64_t address, void *buffer, size_t size)
{
	struct process *process = context;
	if (process->memory_blocked)
		return 0;
	if (source_of(process)->has_file)
		return read_memory_file(process, address, buffer, size);
	ssize_t got = read_directly(process->live_tid, address, buffer, size);
	if (got < 0 && errno == ESRCH && choose_live_thread(process))
		got = read_directly(process->live_tid, address, buffer, size);
	return (size_t)MAX(got, 0);
}

static bool read_live_maps(struct process *process, struct text *out)
{
	struct task_stat stat;
	if (process->memory_blocked)
		return false;
	// A thread that has exited has an empty list.
	for (int tries = 0; !procfs_read(out, "%d/maps", process->live_tid) || !out->len; tries++)
		if (tries || !choose_live_thread(process))
			return false;
	return task_stat_read(process->pid, process->live_tid, &stat) &&
	       !process_has_execed(process, &stat);
}

// A worker can be gone between its first sample and the unwinding of that. It had its parent's
// code.
static void inherit_maps(const struct process *process, struct text *out)
{
	const struct process *parent = targets_process(process->targets, process->stat.parent_pid);
	if (!process->stat.has_not_execed || process->view.space->mappings.len || !parent ||
	    memcmp(parent->stat.image, process->stat.image, sizeof(parent->stat.image)) != 0)
		return;
	vec_each(mapping, &parent->view.space->mappings)
		maps_add_line(out, mapping);
}

static bool read_maps(void *context, struct text *out)
{
	struct process *process = context;
	if (read_live_maps(process, out))
		return true;
	text_truncate(out, 0);
	text_add(out, text_string(process_told_maps(process)));
	if (!out->len)
		inherit_maps(process, out);
	return out->len;
}

// Takes over fd. On overlayfs and btrfs, stat() and the list of mappings disagree on the device, so
// there the file's first page must also be what the process has.
static int if_same_file(struct process *process, const struct mapping *mapping, int candidate)
{
	scoped_fd fd = candidate;
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0)
		return -1;
	if (st.st_ino == mapping->inode && st.st_dev == mapping->device)
		return fd_take(&fd);
	const struct mapping *first = mapping;
	while (first > process->view.space->mappings.at && first->offset &&
	       mapping_same_file(first - 1, mapping))
		first--;
	uint8_t in_file[PAGE_BYTES], in_memory[PAGE_BYTES];
	size_t size = read_at(fd, in_file, sizeof(in_file), first->offset);
	bool plausible =
		st.st_ino == mapping->inode || (!mapping->deleted && st.st_dev != mapping->device);
	bool same = plausible && size && process_read(process, first->start, in_memory, size) &&
		    memcmp(in_file, in_memory, size) == 0;
	return same ? fd_take(&fd) : -1;
}

static int open_below_process(const struct process *process, const char *name)
{
	char path[96];
	format_array(path, "/proc/%d/%s", process->live_tid, name);
	return open_regular(AT_FDCWD, path);
}

static int open_among_descriptors(struct process *process, const struct mapping *mapping)
{
	scoped_vec struct ids fds = { 0 };
	procfs_list(&fds, "%d/fd", process->live_tid);
	vec_each(number, &fds) {
		char name[32], link[PATH_MAX];
		format_array(name, "fd/%d", *number);
		if (!procfs_link(link, sizeof(link), "%d/%s", process->live_tid, name) ||
		    !starts_with(link, mapping->path))
			continue;
		int fd = if_same_file(process, mapping, open_below_process(process, name));
		if (fd >= 0)
			return fd;
	}
	return -1;
}

// For a process in a chroot, the list of mappings has the way to its root in front of each path.
static const char *path_in_root(const struct process *process, const char *path)
{
	char root[PATH_MAX];
	bool is_below = procfs_link(root, sizeof(root), "%d/root", process->live_tid) &&
			starts_with(path, root) && path[strlen(root)] == '/';
	return is_below ? path + strlen(root) : path;
}

static int open_file(void *context, const struct mapping *mapping)
{
	struct process *process = context;
	char name[64];
	format_array(name, "map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
	int fd = open_below_process(process, name); // needs CAP_SYS_ADMIN
	if (fd < 0 && !mapping->deleted) {
		scoped_fd root = procfs_open(O_PATH | O_DIRECTORY, "%d/root", process->live_tid);
		fd = if_same_file(process, mapping,
				  open_regular_in_root(root, path_in_root(process, mapping->path)));
	}
	// It may have been mapped before a chroot.
	if (fd < 0 && !mapping->deleted)
		fd = if_same_file(process, mapping, open_regular(AT_FDCWD, mapping->path));
	if (fd < 0)
		fd = if_same_file(process, mapping, open_below_process(process, "exe"));
	return fd >= 0 ? fd : open_among_descriptors(process, mapping);
}

static bool still_mapped(void *context, const struct mapping *mapping)
{
	const struct process *process = context;
	char link[PATH_MAX];
	bool has_file = procfs_link(link, sizeof(link), "%d/map_files/%" PRIx64 "-%" PRIx64,
				    process->live_tid, mapping->start, mapping->end);
	if (!mapping->inode || !has_file)
		return !mapping->inode && !has_file;
	return starts_with(link, mapping->path) &&
	       same_string(link + strlen(mapping->path), mapping->deleted ? " (deleted)" : "");
}

static int open_root(void *context)
{
	const struct process *process = context;
	char root[8];
	if (procfs_link(root, sizeof(root), "%d/root", process->live_tid) &&
	    same_string(root, "/") && !access_in_other_namespace(process->live_tid, "mnt"))
		return -1;
	return procfs_open(O_PATH | O_DIRECTORY, "%d/root", process->live_tid);
}

static struct perf_map_owner identify(void *context)
{
	const struct process *process = context;
	scoped_text status = { 0 };
	int64_t age_ns = clock_ns(CLOCK_BOOTTIME) - process->stat.start_ns;
	return (struct perf_map_owner){
		.pid = procfs_namespace_id(process->pid, process->pid) ?: process->pid,
		.uid = procfs_read(&status, "%d/status", process->live_tid)
			       ? (uid_t)procfs_number(status.at, "Uid:", 10)
			       : 0,
		.started = (clock_ns(CLOCK_REALTIME) - age_ns) / SECOND,
	};
}

static bool open_memory(struct process *process, struct error *why)
{
	char byte;
	if (read_directly(process->live_tid, 0, &byte, 1) >= 0 || errno == EFAULT)
		return true;
	if (errno == ESRCH)
		return fail(why, ESRCH, "cannot read process %d", process->pid);
	bool is_missing = errno == ENOSYS;
	struct source *source = source_of(process);
	source->memory_tid = process->live_tid;
	source->memory_fd = procfs_open(O_RDONLY, "%d/mem", process->live_tid);
	source->has_file = source->memory_fd >= 0;
	if (source->memory_fd < 0 && fd_is_shortage(errno))
		return fd_explain_shortage(why);
	if (source->memory_fd < 0) {
		access_explain_refusal(process->pid, process->live_tid, why);
		return false;
	}
	if (is_missing)
		error_set(why, 0, "this kernel has no process_vm_readv");
	else
		access_explain_seccomp("process_vm_readv", why);
	notes_add(&process->targets->notes, "memory-read-denied",
		  "%s. Meanwhile psamp reads /proc/PID/mem, which is slower", why->text);
	return true;
}

void process_source_init(struct process *process)
{
	struct space_source source = {
		.memory = { read_memory, process },
		.read_maps = read_maps,
		.open_file = open_file,
		.still_mapped = still_mapped,
		.open_root = open_root,
		.identify = identify,
	};
	process->view.space = space_new(process->targets->modules, &source);
}

bool process_source_open(struct process *process, struct error *why)
{
	process_source_init(process);
	if (auxv_read(process->live_tid).is_32_bit) {
		error_set(
			why, 0,
			"process %d (%s) is a 32-bit x86 program, and psamp reads only 64-bit ones; build it with -m64, or use gdb",
			process->pid, process->stat.name);
		why->errnum = ENOEXEC;
		return false;
	}
	if (process->stat.is_kernel_thread)
		return fail(why, ESRCH, "cannot read process %d", process->pid);
	// A process that psamp saw being born has had no time to get stuck.
	if ((process->is_bystander || process->targets->current.tick == 0) &&
	    !process->targets->config->command_pid)
		probe_memory_if_stuck(process);
	return process->memory_blocked || open_memory(process, why);
}
