// musl's locks.
#include "symbolize/runtimes/musl/musl.h"

#include "symbolize/runtimes/futex.h"
#include "symbolize/runtimes/parties.h"

enum {
	JOIN_OFFSET = 56, // in the control block
	FILE_LOCK_OFFSET = 140,
	BUSY = 0x10,
	// From the futex call out to the function that the program called.
	OWN_FRAMES = 5,
};

// What fork leaves as the id of each thread that it has not copied. glibc marks them as ended.
#define LEFT_BY_FORK UINT32_MAX
static const struct object_reader ghost_reader;

// A static musl has no mark of its own.
static bool may_be_in_musl(struct frame frame)
{
	const struct image *image = frame.module ? module_image(frame.module) : NULL;
	return image && !image->has_gnu_abi_tag &&
	       (frame_is_in_system(frame) ||
		(image_is_program(image) && !image_segment(image, PT_INTERP)));
}

static bool is_called_as(const struct futex *futex, const char *const *names)
{
	for (size_t depth = 0; depth < OWN_FRAMES; depth++) {
		struct frame frame = frame_at(futex->thread, depth);
		const char *name = frame_function(frame);
		if (frame.module == frame_at(futex->thread, 0).module &&
		    symbol_is_among(name + strspn(name, "_"), names))
			return true;
	}
	return false;
}

static const struct wait_kind *decode_futex(struct futex *futex)
{
	static const char *const rwlock_calls[] = { "pthread_rwlock_timedrdlock",
						    "pthread_rwlock_timedwrlock", NULL };
	struct thread_view *thread = futex->thread;
	uint32_t value = futex->value, tid = value & FUTEX_TID_MASK, type = futex_word(futex, -4);
	if (futex->is_from_outside_libc || !may_be_in_musl(frame_at(thread, 0)))
		return NULL;
	if (futex->command == FUTEX_LOCK_PI) {
		futex_set_owner_word(thread, futex->address);
		return futex_found(futex, &wait_mutex, 4);
	}
	if (futex->command != FUTEX_WAIT)
		return NULL;
	uint64_t block = futex->address - JOIN_OFFSET;
	if (value == 2 && futex_pointer(futex, -JOIN_OFFSET) == block &&
	    is_musl_control_block(&thread->process->space->source.memory, block)) {
		if (futex_word(futex, MUSL_TID_OFFSET - JOIN_OFFSET) == LEFT_BY_FORK)
			thread->object.reader = &ghost_reader;
		else
			futex_set_owner_word(thread, block + MUSL_TID_OFFSET);
		return &wait_join;
	}
	if (is_called_as(futex, rwlock_calls))
		return futex_found(futex, &wait_rwlock, 0);
	if (value & FUTEX_WAITERS && tid < MAX_TID && futex->address % 8 == 4 && type < 256 &&
	    (type & 15 || tid == BUSY)) {
		if (type & 15)
			futex_set_owner_word(thread, futex->address);
		return futex_found(futex, &wait_mutex, 4);
	}
	if (value >> 30 == 1 && tid && tid < MAX_TID && futex->address % 8 == 4) {
		futex_set_owner_word(thread, futex->address);
		return futex_found(futex, &wait_stdio_lock, FILE_LOCK_OFFSET);
	}
	// A waiter on a condition variable sleeps on a node in its own frame.
	if (value == 2 && futex->address - thread->regs.value[DWARF_SP] < 512)
		return &wait_condition;
	return NULL;
}

static void examine(struct thread_view *thread)
{
	struct wait *wait = &thread->wait;
	if (thread->object.reader == &ghost_reader) {
		wait->owner_fate = OWNER_LEFT_BY_FORK;
		wait->certainty = CERTAINTY_LIKELY;
		wait->cause = &cause_left_by_fork;
	}
	if (may_be_in_musl(frame_at(thread, 0)))
		vec_each(frame, &thread->backtrace.frames)
			wait->is_in_exit |= frame->module == frame_at(thread, 0).module &&
					    symbol_is(frame_function(*frame), "exit");
}

static enum code_origin origin_of(const struct stored_frame *frame)
{
	return starts_with(frame->module_name, "ld-musl-") ? ORIGIN_LIBRARY : ORIGIN_USER;
}

const struct runtime musl_runtime = { "musl", .decode_futex = decode_futex, .examine = examine,
				      .origin_of = origin_of };
