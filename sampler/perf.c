#include "sampler/perf.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "core/cursor.h"
#include "sampler/jitter.h"
#include "sampler/x86_64_syscall.h"

// Room for the sample that is kept and two new ones.
#define RING_BYTES (128 * KIB)

enum {
	SAMPLES_PER_PERIOD = 4
};

struct perf_source {
	struct perf_event_mmap_page *page;
	uint64_t read_up_to, latest; // positions in the ring
	size_t latest_size;
	int fd;
	int64_t period_ns, samples;
	struct jitter jitter;
	bool omits_kernel;
};

struct perf_source *perf_open(int tid, int64_t period_ns)
{
	struct perf_event_attr attributes = {
		.size = sizeof(attributes),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_TASK_CLOCK,
		.sample_period = (uint64_t)period_ns,
		.sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
		.sample_regs_user = PERF_REGISTER_MASK,
		.sample_stack_user = PERF_STACK_BYTES,
		.watermark = 1,
		.wakeup_watermark = RING_BYTES, // nobody waits, so spare the thread the wake-ups
		.exclude_hv = 1,
	};
	scoped_fd fd =
		(int)syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
	attributes.exclude_kernel = fd < 0 && errno == EACCES;
	if (attributes.exclude_kernel)
		fd = (int)syscall(SYS_perf_event_open, &attributes, tid, -1, -1,
				  PERF_FLAG_FD_CLOEXEC);

	void *page = fd < 0 ? MAP_FAILED
			    : mmap(NULL, PAGE_BYTES + RING_BYTES, PROT_READ | PROT_WRITE,
				   MAP_SHARED, fd, 0);
	if (page == MAP_FAILED)
		return NULL;
	struct perf_source *source = must_calloc(1, sizeof(*source));
	source->omits_kernel = attributes.exclude_kernel;
	source->page = page;
	source->fd = fd_take(&fd);
	source->period_ns = period_ns;
	source->jitter = jitter_new();
	return source;
}

bool perf_omits_kernel(const struct perf_source *source)
{
	return source->omits_kernel;
}

void perf_close(struct perf_source *source)
{
	if (!source)
		return;
	munmap(source->page, PAGE_BYTES + RING_BYTES);
	close(source->fd);
	free(source);
}

// The bytes at a position, put together if they wrap around.
static const uint8_t *ring_bytes(const struct perf_source *source, uint64_t position, size_t size)
{
	static uint8_t joined[UINT16_MAX];
	const uint8_t *ring = (const uint8_t *)source->page + PAGE_BYTES;
	size_t offset = position % RING_BYTES, first = RING_BYTES - offset;
	if (size <= first)
		return ring + offset;
	memcpy(joined, ring + offset, first);
	memcpy(joined + first, ring, size - first);
	return joined;
}

// Each change costs the thread an interrupt, so one period serves for a few samples.
static void vary_period(struct perf_source *source)
{
	if (++source->samples % SAMPLES_PER_PERIOD)
		return;
	uint64_t period_ns = (uint64_t)jittered(&source->jitter, source->period_ns);
	ioctl(source->fd, PERF_EVENT_IOC_PERIOD, &period_ns);
}

enum perf_result perf_latest(struct perf_source *source, struct regs *regs,
			     struct stack_range *stack)
{
	enum perf_result result = PERF_OLD;
	uint64_t head = __atomic_load_n(&source->page->data_head, __ATOMIC_ACQUIRE);
	while (source->read_up_to < head) {
		struct perf_event_header header;
		memcpy(&header, ring_bytes(source, source->read_up_to, sizeof(header)),
		       sizeof(header));
		if (header.type == PERF_RECORD_SAMPLE) {
			source->latest = source->read_up_to;
			source->latest_size = header.size;
			result = PERF_FRESH;
		}
		source->read_up_to += MAX(header.size, sizeof(header));
	}
	if (result == PERF_FRESH)
		vary_period(source);
	__atomic_store_n(&source->page->data_tail, source->latest, __ATOMIC_RELEASE);

	struct cursor in = cursor_over(ring_bytes(source, source->latest, source->latest_size),
				       source->latest_size);
	cursor_take(&in, sizeof(struct perf_event_header));
	if (cursor_unsigned(&in, 8) != PERF_SAMPLE_REGS_ABI_64)
		return PERF_NOTHING;
	uint64_t values[PERF_REGISTER_COUNT];
	for (size_t i = 0; i < PERF_REGISTER_COUNT; i++)
		values[i] = cursor_unsigned(&in, 8);
	perf_regs_decode(values, regs);
	uint64_t room = cursor_unsigned(&in, 8);
	const uint8_t *bytes = cursor_take(&in, room);
	uint64_t filled = cursor_unsigned(&in, 8);
	*stack = (struct stack_range){ regs->value[DWARF_SP], MIN(filled, room), bytes };
	return in.failed ? PERF_NOTHING : result;
}
