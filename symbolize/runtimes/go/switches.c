#include "symbolize/runtimes/go/switches.h"

#include "symbolize/runtimes/go/program.h"

#define MAX_COPY_BYTES (32 * KIB)
enum {
	MAX_THREADS = 1 << 16
};

// Where a thread's goroutine has left its own stack.
struct departure_point {
	uint64_t serial; // of the copy that this is for
	bool is_read, is_late;
	uint64_t m;
	uint64_t low, high; // of the goroutine's stack; both 0 if the thread has none
	uint64_t sp, pc, vdso_sp, vdso_pc;
	struct stack_range stack;
	struct text bytes;
};

static void point_fini(void *point)
{
	text_fini(&((struct departure_point *)point)->bytes);
}

static const struct part point_part = { sizeof(struct departure_point), point_fini };

// The runtime's record of the thread, or 0.
static uint64_t find_m(struct go *go, const struct thread_view *thread)
{
	static const struct part part = { .size = sizeof(uint64_t) };
	uint64_t *m = part_of(&thread->parts, &part), tid = (uint64_t)thread->own_tid;
	memory_cache_forget(&go->cache);
	if (go_word(go, *m, go->at.m_thread) == tid)
		return *m;
	*m = go_word(go, go_variable(go, ALL_THREADS), 0);
	for (size_t left = MAX_THREADS; *m && go_word(go, *m, go->at.m_thread) != tid;)
		*m = --left ? go_word(go, *m, go->at.m_next) : 0;
	return *m;
}

static void read_point(struct go *go, struct departure_point *point)
{
	memory_cache_forget(&go->cache);
	const struct go_layout *at = &go->at;
	uint64_t g = go_word(go, point->m, at->m_user_g);
	point->low = go_word(go, g, at->g_stack);
	point->high = go_word(go, g, at->g_stack + 8);
	point->sp = go_word(go, g, at->g_sched + at->saved_sp);
	point->pc = go_word(go, g, at->g_sched + at->saved_pc);
	point->vdso_sp = go_word(go, point->m, at->m_vdso_sp);
	point->vdso_pc = go_word(go, point->m, at->m_vdso_pc);
	point->stack.size = 0;
	point->is_read = true;
}

static bool is_on_goroutine(const struct departure_point *point, uint64_t sp)
{
	return sp >= point->low && sp < point->high;
}

static void prepare(struct thread_view *thread, struct thread_copy *copy)
{
	struct go *go = go_of(thread->process);
	if (!go)
		return;
	struct departure_point *point = part_of(&copy->parts, &point_part);
	*point = (struct departure_point){ copy->serial, .m = find_m(go, thread),
					   .bytes = point->bytes };
	text_room(&point->bytes, MAX_COPY_BYTES);
}

static void copy_goroutine(struct thread_view *thread, struct thread_copy *copy)
{
	struct go *go = go_of(thread->process);
	struct departure_point *point = go ? part_of(&copy->parts, &point_part) : NULL;
	if (!point || point->serial != copy->serial || !point->m)
		return;
	read_point(go, point);
	uint64_t from = is_on_goroutine(point, point->vdso_sp) ? point->vdso_sp : point->sp;
	if (!is_on_goroutine(point, from) || is_on_goroutine(point, copy->stack[0].base))
		return;
	point->stack =
		(struct stack_range){ from,
				      memory_read_some(go->cache.memory, from, point->bytes.at,
						       MIN(point->high - from, MAX_COPY_BYTES)),
				      (const uint8_t *)point->bytes.at };
}

// NULL if the thread has run on since, as after a sample by perf_event.
static struct departure_point *point_of(struct go *go, struct thread_view *thread,
					struct thread_copy *copy)
{
	struct departure_point *point = part_of(&copy->parts, &point_part);
	// The process was not yet known to be Go's when the copy was made.
	if (point->serial != copy->serial)
		*point = (struct departure_point){ copy->serial, .is_late = true,
						   .m = find_m(go, thread), .bytes = point->bytes };
	if (!point->is_read && point->m && copy->is_asleep)
		read_point(go, point);
	return point->is_read ? point : NULL;
}

// The goroutine that it is about to run has not caused that.
static bool is_scheduling(const struct backtrace *backtrace)
{
	vec_each(frame, &backtrace->frames)
		if (symbol_is_among(frame_function(*frame),
				    NAMES("runtime.schedule", "runtime.execute")))
			return true;
	return false;
}

static enum guidance go_on_from(struct crossing *crossing, const struct departure_point *point,
				uint64_t sp, uint64_t pc, bool is_caller)
{
	backtrace_add(crossing->backtrace, crossing->frame);
	if (point->stack.size)
		crossing->stack->ranges[1] = point->stack;
	crossing->regs = (struct regs){ 0 };
	regs_set(&crossing->regs, DWARF_SP, sp);
	regs_set(&crossing->regs, DWARF_PC, pc);
	crossing->is_caller = is_caller;
	return GUIDANCE_GO_ON;
}

static enum guidance end_at(struct crossing *crossing, enum unwind_quality quality)
{
	backtrace_add(crossing->backtrace, crossing->frame);
	crossing->backtrace->quality = MIN(crossing->backtrace->quality, quality);
	return GUIDANCE_END;
}

static enum guidance cross(struct thread_view *thread, struct thread_copy *copy,
			   struct crossing *crossing)
{
	if (crossing->reason != CROSSING_SWITCH)
		return GUIDANCE_NONE;
	struct go *go = go_of(thread->process);
	const char *name = frame_function(crossing->frame);
	bool may_schedule = symbol_is_among(name, NAMES("runtime.mcall", "runtime.morestack")),
	     reads_clock = !may_schedule && !symbol_is_among(name, NAMES("runtime.systemstack",
									 "runtime.asmcgocall"));
	if (may_schedule && is_scheduling(crossing->backtrace))
		return end_at(crossing, UNWIND_COMPLETE);
	const struct departure_point *point =
		go && go->module == crossing->frame.module ? point_of(go, thread, copy) : NULL;
	if (!point)
		return end_at(crossing, UNWIND_TRUNCATED);
	if (reads_clock)
		return point->vdso_sp
			       ? go_on_from(crossing, point, point->vdso_sp, point->vdso_pc, true)
			       : GUIDANCE_NONE;
	if (is_on_goroutine(point, crossing->frame.sp))
		return GUIDANCE_NONE;
	if (!is_on_goroutine(point, point->sp))
		return end_at(crossing,
			      may_schedule && !point->high ? UNWIND_COMPLETE : UNWIND_TRUNCATED);
	return go_on_from(crossing, point, point->sp, point->pc, may_schedule);
}

static bool was_read_late(struct thread_view *thread, struct thread_copy *copy,
			  struct backtrace *backtrace)
{
	const struct departure_point *point =
		go_of(thread->process) ? part_of(&copy->parts, &point_part) : NULL;
	return point && point->serial == copy->serial && point->is_late;
}

const struct frame_reader go_frames = { prepare, copy_goroutine, .cross = cross,
					.add = was_read_late };
