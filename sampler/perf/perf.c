#include "sampler/perf/perf.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>

#include "core/cursor.h"
#include "core/fd_budget.h"
#include "sampler/jitter.h"
#include "symbolize/x86_64/syscall.h"

#define STACK_BYTES (40 * KIB)
// Room for three samples. An ordinary user may lock 512 KiB for each CPU, and usually 8 MiB more.
#define SMALLEST_RING_BYTES (128 * KIB)
#define LARGEST_RING_BYTES (2 * MIB)
#define ALL_RINGS_BYTES (4 * MIB)

enum {
	SAMPLES_PER_PERIOD = 4,
	MAX_EVENTS = 4096,
};

struct ring {
	struct perf_event_mmap_page *page;
	int fd, cpu;
	uint64_t read_up_to;
	struct text joined; // the one record that wraps around
};

struct perf_source {
	struct perf_event_attr attributes;
	size_t ring_bytes;
	VEC(struct ring) rings;
	struct ids fds;
	struct perf_records records;
	int64_t samples;
	struct jitter jitter;
};

static struct perf_source *source_new(int64_t period_ns, size_t ring_bytes, bool with_kernel_stacks)
{
	struct perf_source *source = must_calloc(1, sizeof(*source));
	source->attributes = (struct perf_event_attr){
		.size = sizeof(source->attributes),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_TASK_CLOCK,
		.sample_period = (uint64_t)period_ns,
		.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD |
			       PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER |
			       (with_kernel_stacks ? PERF_SAMPLE_CALLCHAIN : 0),
		.exclude_callchain_user = with_kernel_stacks,
		.sample_regs_user = PERF_REGISTER_MASK,
		.sample_stack_user = STACK_BYTES,
		.sample_id_all = 1,
		.use_clockid = 1,
		.clockid = CLOCK_MONOTONIC,
		.watermark = 1,
		.wakeup_watermark = UINT32_MAX, // nobody waits, so spare the thread the wake-ups
		.exclude_hv = 1,
	};
	source->ring_bytes = ring_bytes;
	source->jitter = jitter_new();
	return source;
}

static int open_event(struct perf_source *source, int tid, int cpu)
{
	int fd = (int)syscall(SYS_perf_event_open, &source->attributes, tid, cpu, -1,
			      PERF_FLAG_FD_CLOEXEC);
	if (fd >= 0 && !fd_may_keep(fd)) {
		fd_drop(&fd);
		errno = EMFILE;
	}
	if (fd >= 0)
		vec_push(&source->fds, fd);
	if (fd >= 0 || errno != EACCES || source->attributes.exclude_kernel || source->fds.len)
		return fd;
	source->attributes.exclude_kernel = 1;
	return open_event(source, tid, cpu);
}

// All the events of one CPU share its ring.
static bool add_event(struct perf_source *source, int tid, int cpu)
{
	int fd = open_event(source, tid, cpu);
	if (fd < 0)
		return false;
	vec_each(ring, &source->rings)
		if (ring->cpu == cpu)
			return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) == 0;
	void *page = mmap(NULL, PAGE_BYTES + source->ring_bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
			  fd, 0);
	if (page != MAP_FAILED)
		vec_push(&source->rings, { .page = page, .fd = fd, .cpu = cpu });
	return page != MAP_FAILED;
}

static struct perf_source *give_up(struct perf_source *source)
{
	int saved = errno;
	perf_close(source);
	errno = saved;
	return NULL;
}

struct perf_source *perf_open(int tid, int64_t period_ns, bool with_kernel_stacks)
{
	struct perf_source *source = source_new(period_ns, SMALLEST_RING_BYTES, with_kernel_stacks);
	return add_event(source, tid, -1) ? source : give_up(source);
}

// An event that children inherit must be opened for each CPU. False if a ring could not be had.
static bool add_family(struct perf_source *source, const struct ids *tids, int cpus)
{
	struct rlimit files = { 0 };
	getrlimit(RLIMIT_NOFILE, &files);
	vec_each(tid, tids) {
		if (source->fds.len + (size_t)cpus > MIN(MAX_EVENTS, files.rlim_cur / 4))
			break;
		for (int cpu = 0; cpu < cpus; cpu++) {
			size_t opened = source->fds.len;
			if (!add_event(source, *tid, cpu) && source->fds.len > opened)
				return false;
		}
	}
	return true;
}

struct perf_source *perf_open_family(const struct ids *tids, int64_t period_ns, bool from_exec,
				     bool with_kernel_stacks)
{
	// Children keep the period that they were born with, so it cannot vary. At this ratio it at
	// least never locks step with a program that runs at the very rate asked for.
	period_ns = period_ns * 1146 / 1000;
	int cpus = get_nprocs_conf();
	size_t bytes = LARGEST_RING_BYTES;
	while (bytes > 512 * KIB && bytes * (size_t)cpus > ALL_RINGS_BYTES)
		bytes /= 2;
	for (; bytes >= SMALLEST_RING_BYTES; bytes /= 2) {
		struct perf_source *source = source_new(period_ns, bytes, with_kernel_stacks);
		struct perf_event_attr *attributes = &source->attributes;
		attributes->inherit = attributes->task = 1;
		attributes->comm = attributes->comm_exec = attributes->mmap = attributes->mmap2 = 1;
		attributes->disabled = attributes->enable_on_exec = from_exec;
		if (add_family(source, tids, cpus))
			return source->rings.len ? source : give_up(source);
		give_up(source);
	}
	return NULL;
}

bool perf_omits_kernel(const struct perf_source *source)
{
	return source->attributes.exclude_kernel;
}

void perf_close(struct perf_source *source)
{
	if (!source)
		return;
	vec_each(ring, &source->rings) {
		munmap(ring->page, PAGE_BYTES + source->ring_bytes);
		text_fini(&ring->joined);
	}
	vec_each(fd, &source->fds)
		close(*fd);
	vec_fini(&source->rings);
	vec_fini(&source->fds);
	vec_fini(&source->records);
	free(source);
}

static bool decode_sample(struct cursor *in, bool has_kernel_stack, struct perf_record *record)
{
	record->kind = PERF_SAMPLED;
	record->time_ns = (int64_t)cursor_unsigned(in, 8);
	record->cpu_ns = (int64_t)cursor_unsigned(in, 8);
	size_t size = has_kernel_stack ? 8 * (uint16_t)cursor_unsigned(in, 8) : 0;
	const uint8_t *addresses = cursor_take(in, size);
	record->kernel_stack = cursor_over(addresses, addresses ? size : 0);
	if (cursor_unsigned(in, 8) != PERF_SAMPLE_REGS_ABI_64)
		return false;
	uint64_t values[PERF_REGISTER_COUNT];
	for (size_t i = 0; i < PERF_REGISTER_COUNT; i++)
		values[i] = cursor_unsigned(in, 8);
	perf_regs_decode(values, &record->regs);
	uint64_t room = cursor_unsigned(in, 8);
	const uint8_t *bytes = cursor_take(in, room);
	uint64_t filled = room ? cursor_unsigned(in, 8) : 0;
	record->stack =
		(struct stack_range){ record->regs.value[DWARF_SP], MIN(filled, room), bytes };
	return true;
}

static void decode_mapping(struct cursor *in, struct mapping *mapping)
{
	*mapping = (struct mapping){ .start = cursor_unsigned(in, 8), .executable = true };
	mapping->end = mapping->start + cursor_unsigned(in, 8);
	mapping->offset = cursor_unsigned(in, 8);
	unsigned major_number = (unsigned)cursor_unsigned(in, 4);
	mapping->device = makedev(major_number, (unsigned)cursor_unsigned(in, 4));
	mapping->inode = cursor_unsigned(in, 8);
	cursor_take(in, 8 + 4); // the inode's generation, and the protection
	mapping->shared = cursor_unsigned(in, 4) & MAP_SHARED;
	mapping->path = cursor_string(in);
	if (same_string(mapping->path, "//anon"))
		*mapping = (struct mapping){
			.start = mapping->start, .end = mapping->end, .path = "", .executable = true
		};
}

// False for a record of no interest. All but a sample end in their time.
static bool decode(const struct perf_source *source, struct perf_event_header header,
		   struct cursor in, struct perf_record *record)
{
	*record = (struct perf_record){ .pid = (int)cursor_unsigned(&in, 4) };
	record->tid = (int)cursor_unsigned(&in, 4);
	if (header.type == PERF_RECORD_SAMPLE)
		return decode_sample(&in, source->attributes.sample_type & PERF_SAMPLE_CALLCHAIN,
				     record) &&
		       !in.failed;
	struct cursor end = cursor_over(in.bytes, in.size);
	cursor_take(&end, in.size - 8);
	record->time_ns = (int64_t)cursor_unsigned(&end, 8);
	if (header.type == PERF_RECORD_FORK || header.type == PERF_RECORD_EXIT) {
		record->kind = header.type == PERF_RECORD_FORK ? PERF_FORKED : PERF_EXITED;
		record->parent_pid = record->tid;
		record->tid = (int)cursor_unsigned(&in, 4);
		return record->tid == record->pid && !in.failed;
	}
	if (header.type == PERF_RECORD_COMM && header.misc & PERF_RECORD_MISC_COMM_EXEC) {
		record->kind = PERF_EXECED;
		record->name = cursor_string(&in);
	} else if (header.type == PERF_RECORD_MMAP2) {
		record->kind = PERF_MAPPED;
		decode_mapping(&in, &record->mapping);
	} else if (header.type == PERF_RECORD_LOST) {
		record->kind = PERF_LOST;
		record->lost = cursor_unsigned(&in, 8);
	} else {
		return false;
	}
	return !in.failed;
}

static void read_ring(struct perf_source *source, struct ring *ring)
{
	const uint8_t *data = (const uint8_t *)ring->page + PAGE_BYTES;
	uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
	while (ring->read_up_to < head) {
		size_t offset = ring->read_up_to % source->ring_bytes;
		const uint8_t *bytes = data + offset;
		struct perf_event_header header;
		memcpy(&header, bytes, sizeof(header));
		size_t size = MAX(header.size, sizeof(header)), first = source->ring_bytes - offset;
		if (size > first) {
			text_truncate(&ring->joined, 0);
			text_bytes(&ring->joined, (const char *)bytes, first);
			text_bytes(&ring->joined, (const char *)data, size - first);
			bytes = (const uint8_t *)ring->joined.at;
		}
		struct perf_record record;
		if (decode(source, header,
			   cursor_over(bytes + sizeof(header), size - sizeof(header)), &record))
			vec_push(&source->records, record);
		ring->read_up_to += size;
	}
}

static int compare_times(const void *a, const void *b)
{
	return COMPARE(((const struct perf_record *)a)->time_ns,
		       ((const struct perf_record *)b)->time_ns);
}

const struct perf_records *perf_read(struct perf_source *source)
{
	source->records.len = 0;
	vec_each(ring, &source->rings)
		read_ring(source, ring);
	vec_sort(&source->records, compare_times);
	return &source->records;
}

void perf_consume(struct perf_source *source)
{
	vec_each(ring, &source->rings)
		__atomic_store_n(&ring->page->data_tail, ring->read_up_to, __ATOMIC_RELEASE);
	// Each change of the period costs the thread an interrupt, so one serves for a few samples.
	source->samples += (int64_t)source->records.len;
	if (source->attributes.inherit || source->samples < SAMPLES_PER_PERIOD)
		return;
	source->samples = 0;
	int64_t period_ns = jittered(&source->jitter, (int64_t)source->attributes.sample_period);
	ioctl(source->fds.at[0], PERF_EVENT_IOC_PERIOD, &period_ns);
}
