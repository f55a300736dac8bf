#include "symbolize/runtimes/glibc/bare_locks.h"

#include "symbolize/runtimes/glibc/calls.h"
#include "symbolize/runtimes/glibc/internal_locks.h"
#include "symbolize/runtimes/glibc/thread_block.h"

enum {
	FILE_NUMBER_OFFSET = 112,
	FILE_LOCK_OFFSET = 136,
	FILE_BYTES = 224,
	FILE_MAGIC = 0xfbad,
};

static const struct wait_kind malloc_lock = { "malloc-lock", CLASS_LOCK, "wants",
					      .noun = "malloc's lock" };

static const char *const allocator[] = {
	"malloc",
	"calloc",
	"realloc",
	"free",
	"cfree",
	"memalign",
	"posix_memalign",
	"aligned_alloc",
	"libc_malloc",
	"libc_malloc2",
	"libc_calloc",
	"libc_realloc",
	"libc_free",
	"libc_memalign",
	"mid_memalign",
	"int_malloc",
	"int_free",
	"int_free_chunk",
	"int_realloc",
	"int_memalign",
	"sysmalloc",
	"malloc_trim",
	"malloc_stats",
	"malloc_info",
	"mallinfo",
	"mallinfo2",
	"libc_mallinfo",
	"libc_mallinfo2",
	"malloc_printerr",
	"malloc_consolidate",
	"arena_get2",
	"arena_get_retry",
	"malloc_fork_lock_parent",
	"ptmalloc_lock_all",
	NULL,
};

// The FILE whose lock this is: just before it if it came from fopen(), else in the library's data.
static uint64_t find_stream(const struct thread_view *thread, uint64_t lock)
{
	const struct space *space = thread->process->space;
	uint64_t pointer;
	if (view_read(thread, lock - FILE_BYTES + FILE_LOCK_OFFSET, &pointer, sizeof(pointer)) &&
	    pointer == lock)
		return lock - FILE_BYTES;
	const struct mapping *data = maps_find(&space->mappings, lock);
	if (data && !data->inode && data > space->mappings.at)
		data--;
	size_t size = data ? MIN(data->end - data->start, 256 * KIB) : 0;
	scoped_free uint64_t *words = must_malloc(size);
	size = data ? memory_read_some(&space->source.memory, data->start, words, size) : 0;
	for (size_t i = FILE_LOCK_OFFSET / 8; data && i < size / 8; i++)
		if (words[i] == lock &&
		    (uint32_t)words[i - FILE_LOCK_OFFSET / 8] >> 16 == FILE_MAGIC)
			return data->start + i * 8 - FILE_LOCK_OFFSET;
	return 0;
}

static void name_stream(struct thread_view *thread, uint64_t lock)
{
	static const char *const standard[] = { "stdin", "stdout", "stderr" };
	uint64_t stream = find_stream(thread, lock);
	int fd;
	if (!stream || !view_read(thread, stream + FILE_NUMBER_OFFSET, &fd, sizeof(fd)) || fd < 0)
		return;
	if (fd < (int)ARRAY_SIZE(standard))
		wait_set_name(&thread->wait, standard[fd]);
	else
		thread->object.named_after_fd = fd;
}

static struct owner read_stream_owner(struct thread_view *waiter)
{
	uint64_t block;
	uint32_t tid = 0;
	if (view_read(waiter, waiter->object.address, &block, sizeof(block)) &&
	    is_glibc_control_block(&waiter->process->space->source.memory, block))
		view_read(waiter, block + GLIBC_TID_OFFSET, &tid, sizeof(tid));
	return tid < MAX_TID ? (struct owner){ (int)tid, tid } : (struct owner){ 0 };
}

// For a thread that waits for the lock too, in the code that a signal interrupted.
static bool is_inside_malloc(const struct thread_view *other, const struct thread_view *waiter)
{
	bool waits_too = other->wait.kind == waiter->wait.kind &&
			 other->wait.address == waiter->wait.address;
	int signal = frames_find_signal(other);
	if (waits_too && signal < 0)
		return false;
	size_t from = waits_too ? (size_t)signal : 0;
	for (size_t depth = from; depth < other->backtrace.frames.len; depth++)
		if (glibc_find_name(other, depth, allocator))
			return true;
	// With no names, the handler and the interrupted code being in the same library must do.
	return waits_too && frame_at(other, from + 1).module == frame_at(other, 0).module;
}

// An arena ends in its bins. Those of the largest sizes are empty, and so point at themselves.
static bool is_arena(const struct futex *futex)
{
	uint64_t at = futex->address + 2048, bins[3];
	if (!view_read(futex->thread, at, bins, sizeof(bins)))
		return false;
	// Before 2.27 they start one word earlier.
	size_t odd = bins[0] != bins[1];
	return bins[odd] == at + 8 * odd - 16 && bins[odd + 1] == bins[odd];
}

const struct wait_kind *glibc_try_bare_lock(struct futex *futex, bool is_named)
{
	static const struct object_reader stream_reader = { .owner = read_stream_owner },
					  arena_reader = { .is_inside = is_inside_malloc };
	struct thread_view *thread = futex->thread;
	if (futex->value != 2 || futex->command != FUTEX_WAIT || !futex->is_private)
		return NULL;
	// A recursive one: the word, a count, and the owner's control block.
	if (futex_word(futex, 4) < MAX_TID &&
	    is_glibc_control_block(&thread->process->space->source.memory,
				   futex_pointer(futex, 8))) {
		thread->object =
			(struct wait_object){ &stream_reader, .address = futex->address + 8 };
		name_stream(thread, futex->address);
		return futex_found(futex, &wait_stdio_lock, 0);
	}
	size_t depth;
	if (!is_arena(futex) && !glibc_is_called_as(thread, allocator, &depth))
		return glibc_found_internal_lock(futex);
	thread->object.reader = &arena_reader;
	return futex_found(futex, &malloc_lock, 0);
}
