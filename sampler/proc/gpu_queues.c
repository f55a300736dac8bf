#include "sampler/proc/gpu_queues.h"

#include <fcntl.h>
#include <inttypes.h>

#include "core/io.h"
#include "gpu/activity.h"
#include "gpu/code_objects.h"
#include "gpu/queues.h"
#include "sampler/collect/spin.h"
#include "sampler/proc/procfs.h"
#include "symbolize/names/demangle.h"
#include "symbolize/runtimes/rocm/rocm.h"

#define MAX_SCANNED_BYTES (16 * MIB)
// Scans for queues may take one part in this many of the time.
enum {
	SCAN_SHARE = 50,
	MAX_QUEUES = 1024
};

struct watched_queue {
	struct gpu_queue now;
	int64_t since_ns; // from when it has been as it is
};

struct process_gpu {
	VEC(struct watched_queue) queues;
	int64_t scanned_ns, next_scan_ns, bound_ns;
	const struct opencl_log *opencl;
	int64_t opencl_zero_ns;
};

static void gpu_fini(void *gpu)
{
	vec_fini(&((struct process_gpu *)gpu)->queues);
}

static struct process_gpu *gpu_of(const struct process *process)
{
	static const struct part part = { sizeof(struct process_gpu), gpu_fini };
	return process_part(process, &part);
}

// A queue may lie in the driver's own memory, which only /proc/PID/mem can read.
static bool read_target(void *context, uint64_t address, void *buffer, size_t size)
{
	struct process *process = context;
	if (process_read(process, address, buffer, size))
		return true;
	const struct mapping *mapping = maps_find(&process->view.space->mappings, address);
	scoped_fd fd = mapping && starts_with(mapping->path, "/dev/dri/")
			       ? procfs_open(O_RDONLY, "%d/mem", process->live_tid)
			       : -1;
	return fd >= 0 && read_at(fd, buffer, size, address) == size;
}

static int open_in_target(void *context, const char *path)
{
	scoped_fd root =
		procfs_open(O_PATH | O_DIRECTORY, "%d/root", ((struct process *)context)->live_tid);
	return open_regular_in_root(root, path);
}

static struct gpu_target target_of(struct process *process)
{
	return (struct gpu_target){ process, read_target, open_in_target };
}

// Never /dev/kfd, whose pages are doorbells and registers.
static bool may_hold_queue(const struct mapping *mapping)
{
	const char *path = mapping->path;
	return mapping->writable && !mapping->executable &&
	       mapping->end - mapping->start <= MAX_SCANNED_BYTES &&
	       (!*path || starts_with(path, "/dev/dri/") || starts_with(path, "/memfd:") ||
		starts_with(path, "/dev/zero") || starts_with(path, "[anon")) &&
	       !strstr(path, "psamp-ring");
}

static void scan_mapping(struct process *process, const struct mapping *mapping, int pagemap)
{
	struct gpu_target target = target_of(process);
	uint64_t pages[MAX_SCANNED_BYTES / PAGE_BYTES];
	size_t count = (mapping->end - mapping->start) / PAGE_BYTES;
	// Reading a page that was never used would make the kernel provide it.
	bool knows_use =
		!starts_with(mapping->path, "/dev/dri/") &&
		read_at(pagemap, pages, count * 8, mapping->start / PAGE_BYTES * 8) == count * 8;
	for (size_t i = 0; i < count && gpu_of(process)->queues.len < MAX_QUEUES; i++) {
		struct gpu_queue queue;
		bool known = (knows_use && !(pages[i] >> 62)) ||
			     !gpu_queue_read(&target, mapping->start + i * PAGE_BYTES, &queue);
		vec_each(watched, &gpu_of(process)->queues)
			known = known || watched->now.address == queue.address;
		if (!known)
			vec_push(&gpu_of(process)->queues, { queue, process->targets->current.ns });
	}
}

static void scan(struct process *process)
{
	int64_t start_ns = now_ns();
	space_refresh(process->view.space);
	scoped_fd pagemap = procfs_open(O_RDONLY, "%d/pagemap", process->live_tid);
	vec_each(mapping, &process->view.space->mappings)
		if (may_hold_queue(mapping))
			scan_mapping(process, mapping, pagemap);
	gpu_of(process)->scanned_ns = now_ns();
	gpu_of(process)->next_scan_ns = now_ns() + MAX((now_ns() - start_ns) * SCAN_SHARE, SECOND);
}

static uint64_t read_queues(struct process *process)
{
	struct gpu_target target = target_of(process);
	size_t kept = 0;
	uint64_t steps = 0;
	vec_each(watched, &gpu_of(process)->queues) {
		struct gpu_queue was = watched->now;
		if (!gpu_queue_read(&target, was.address, &watched->now))
			continue;
		steps += watched->now.read != was.read;
		if (watched->now.read != was.read || !gpu_queue_is_busy(&was))
			watched->since_ns = process->targets->current.ns;
		gpu_of(process)->queues.at[kept++] = *watched;
	}
	gpu_of(process)->queues.len = kept;
	return steps;
}

static bool has_work(const struct process *process)
{
	vec_each(watched, &gpu_of(process)->queues)
		if (gpu_queue_is_busy(&watched->now))
			return true;
	return false;
}

static bool awaits_gpu(const struct thread *thread)
{
	return rocm_is_awaited_by(&thread->seen, spin_since_ns(thread));
}

static bool has_waiter(const struct process *process)
{
	vec_each(thread, &process->threads)
		if (awaits_gpu(*thread))
			return true;
	return false;
}

// A second runtime may be on no thread's stack.
static void bind_all_if_rocm(struct process *process)
{
	struct space *space = process->view.space;
	bool suspect = rocm_of(&process->view)->copies.len;
	if (gpu_of(process)->bound_ns == space->refreshed_ns)
		return;
	gpu_of(process)->bound_ns = space->refreshed_ns;
	vec_each(mapping, &space->mappings)
		suspect = suspect || strstr(mapping->path, "libhsa-runtime");
	vec_each(mapping, &space->mappings)
		if (suspect && mapping->inode)
			space_known_code(space, mapping->start);
}

uint64_t gpu_watch_queues(struct targets *targets, bool progressing, bool is_urgent)
{
	uint64_t steps = 0;
	int64_t now = targets->current.ns;
	vec_each(entry, &targets->processes) {
		struct process *process = *entry;
		struct process_gpu *gpu = gpu_of(process);
		// A GPU moves on, or ceases to, while its threads sleep.
		targets->has_news |= gpu->opencl || (process->readable && !process->ended &&
						     rocm_of(&process->view)->copies.len);
		if (process->ended || !process->readable || process->is_bystander)
			continue;
		steps += read_queues(process);
		bool due = now >= gpu->next_scan_ns ||
			   (is_urgent && now - gpu->scanned_ns > SECOND / 2);
		if (rocm_of(&process->view)->has_run && due && !has_work(process) &&
		    (!progressing || has_waiter(process)))
			scan(process);
		if (!progressing)
			bind_all_if_rocm(process);
	}
	return steps;
}

// The driver puts the GPU's id into the offset at which its doorbells are mapped.
static void describe_gpu(struct process *process, const struct gpu_queue *queue, struct text *out)
{
	const struct mapping *doorbells =
		maps_find(&process->view.space->mappings, queue->doorbell);
	uint64_t id = doorbells ? doorbells->offset >> 46 & 0xffff : 0;
	vec_each(device, targets_gpus(process->targets)) {
		if ((device->driver_id & 0xffff) == id) {
			text_printf(out, "GPU %" PRId64 " (%s)", device->index,
				    device->architecture);
			return;
		}
	}
	text_printf(out, id ? "the GPU with driver id %" PRIu64 : "a GPU", id);
}

static void describe_kernel(struct process *process, uint64_t object, struct text *out)
{
	struct gpu_target target = target_of(process);
	scoped_text symbol = { 0 };
	vec_each(runtime, &rocm_of(&process->view)->copies) {
		if (gpu_find_kernel_symbol(&target, runtime->debug_list, object, &symbol)) {
			activity_kernel_name(out, symbol.at, demangle_into);
			return;
		}
	}
	text_printf(out, "at 0x%" PRIx64, object);
}

// A queue that is at a kernel is the cause of any that wait for a signal.
static void describe_stuck_queue(struct process *process, struct snapshot_gpu *gpu)
{
	struct gpu_target target = target_of(process);
	const struct watched_queue *stuck = NULL;
	struct gpu_backlog backlog = { 0 };
	size_t busy = 0;
	vec_each(watched, &gpu_of(process)->queues) {
		if (!gpu_queue_is_busy(&watched->now))
			continue;
		struct gpu_backlog at = gpu_queue_backlog(&target, &watched->now);
		if (!busy++ || (!at.kernel_object == !backlog.kernel_object
					? watched->since_ns < stuck->since_ns
					: at.kernel_object)) {
			stuck = watched;
			backlog = at;
		}
	}
	if (!stuck)
		return;
	gpu->is_at_kernel = backlog.kernel_object;
	gpu->since_ns = stuck->since_ns;
	if (stuck->since_ns == process->targets->current.ns)
		return;
	struct text *out = &gpu->where;
	text_add(out, backlog.kernel_object ? "kernel " : "a barrier");
	if (backlog.kernel_object)
		describe_kernel(process, backlog.kernel_object, out);
	text_add(out, " is not finishing on ");
	describe_gpu(process, &stuck->now, out);
	text_printf(out, ", queue %" PRIu64 "; %" PRIu64 " kernel%s behind it", stuck->now.id,
		    backlog.kernels_behind, backlog.kernels_behind == 1 ? " waits" : "s wait");
	if (busy > 1)
		text_printf(out, ", and %zu more queue%s work", busy - 1,
			    busy == 2 ? " has" : "s have");
	if (!backlog.kernel_before)
		return;
	text_add(out, "; or it is the kernel just before, ");
	describe_kernel(process, backlog.kernel_before, out);
}

void gpu_set_opencl(struct process *process, const struct opencl_log *log, int64_t zero_ns)
{
	gpu_of(process)->opencl = log;
	gpu_of(process)->opencl_zero_ns = zero_ns;
}

// Returns whether a thread waits for an OpenCL kernel.
static bool describe_opencl(struct process *process, struct snapshot_process *out)
{
	const struct opencl_log *log = gpu_of(process)->opencl;
	struct opencl_holdup longest = { 0 }, holdup;
	for (size_t i = 0; log && i < process->threads.len; i++) {
		if (!opencl_find_holdup(log, process->threads.at[i]->seen.own_tid, &holdup))
			continue;
		out->threads.at[i].awaits_gpu = true;
		if (!longest.call || holdup.since_ns < longest.since_ns)
			longest = holdup;
	}
	if (!longest.call)
		return false;
	struct snapshot_gpu *gpu = &out->gpu;
	gpu->has_work = gpu->is_at_kernel = true;
	gpu->since_ns = time_after(gpu_of(process)->opencl_zero_ns, longest.since_ns);
	text_printf(&gpu->where,
		    "kernel %s is not finishing on %s, queue %" PRIu32
		    "; %s and %zu kernel%s wait for it%s",
		    longest.kernel ?: "?", longest.device ?: "an OpenCL device", longest.queue,
		    longest.call, longest.kernels_behind, plural((int64_t)longest.kernels_behind),
		    longest.has_wait_list ? "; it may not have started, as it has a wait list"
					  : "");
	return true;
}

void gpu_describe(struct process *process, struct snapshot_process *out)
{
	if (describe_opencl(process, out))
		return;
	const struct rocm *rocm = process->readable ? rocm_of(&process->view) : NULL;
	if (!rocm || !rocm->copies.len)
		return;
	for (size_t i = 0; i < MIN(rocm->copies.len, ARRAY_SIZE(out->gpu.runtimes)); i++)
		out->gpu.runtimes[i] = module_path(rocm->copies.at[i].module);
	bool is_awaited = false;
	for (size_t i = 0; i < process->threads.len; i++)
		is_awaited |= out->threads.at[i].awaits_gpu = awaits_gpu(process->threads.at[i]);
	out->gpu.has_work = has_work(process);
	if (out->gpu.has_work && is_awaited)
		describe_stuck_queue(process, &out->gpu);
}
