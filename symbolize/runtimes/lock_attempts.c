#include "symbolize/runtimes/lock_attempts.h"

#include "symbolize/runtimes/frames.h"
#include "symbolize/x86_64/callees.h"

#define LONGEST_PAUSE_NS (60 * SECOND)

enum {
	MAX_CALLERS = 3,
	MAX_CALLEE_DEPTH = 2,
	MAX_INSTRUCTIONS = 20000, // for one loop, with what it calls
	MAX_KNOWN = 1 << 12,
};

bool sleeps_briefly(const struct thread_view *thread)
{
	return thread->wait.kind == &wait_sleep && thread->wait.timeout_ns < LONGEST_PAUSE_NS;
}

static void attempt_fini(void *attempt)
{
	text_fini(&((struct lock_attempt *)attempt)->path);
}

static struct lock_attempt *attempt_of(const struct thread_view *thread)
{
	static const struct part part = { sizeof(struct lock_attempt), attempt_fini };
	return part_of(&thread->parts, &part);
}

struct lock_attempt *lock_attempt_make(struct thread_view *thread)
{
	struct lock_attempt *attempt = attempt_of(thread);
	attempt_fini(attempt);
	*attempt = (struct lock_attempt){ .is_made = true };
	return attempt;
}

struct scan {
	struct module *module;
	size_t budget;
};

static bool decode_at(struct scan *scan, uint64_t vaddr, struct instruction *out)
{
	if (!scan->budget)
		return false;
	scan->budget--;
	return x86_decode(image_at_vaddr(module_image(scan->module), vaddr), out);
}

// Whether the code calls a function that locks files. If not, it adds the others that it calls.
static bool calls_a_lock(struct scan *scan, struct code_range range, struct code_range *callees,
			 size_t *count, size_t room)
{
	const char *const *lockers = NAMES("flock", "lockf", "lockf64", "fcntl", "fcntl64",
					   "__flock", "__libc_fcntl64", "__fcntl64");
	struct instruction instruction;
	for (uint64_t at = range.start; at < range.end && decode_at(scan, at, &instruction);) {
		at += instruction.length;
		enum flow flow = x86_flow(&instruction);
		uint64_t target = at + (uint64_t)instruction.immediate;
		bool leaves = flow == FLOW_JUMP && (target < range.start || target > range.end);
		if (flow != FLOW_CALL && flow != FLOW_CALL_INDIRECT && !leaves)
			continue;
		struct callee callee = x86_callee(scan->module, &instruction, at);
		if (symbol_is_among(callee.name, lockers))
			return true;
		struct code_range next = module_function_range(scan->module, callee.vaddr);
		if (callee.vaddr && next.start == callee.vaddr && *count < room)
			callees[(*count)++] = next;
	}
	return false;
}

// All the code that lies inside a backward jump with the frame's instruction.
static struct code_range loop_around(struct scan *scan, uint64_t vaddr)
{
	struct code_range function = module_function_range(scan->module, vaddr),
			  loop = { vaddr, vaddr };
	struct instruction instruction;
	for (uint64_t at = function.start;
	     at < function.end && decode_at(scan, at, &instruction);) {
		at += instruction.length;
		enum flow flow = x86_flow(&instruction);
		uint64_t target = at + (uint64_t)instruction.immediate;
		if ((flow == FLOW_BRANCH || flow == FLOW_JUMP) && at > vaddr && target <= vaddr &&
		    target >= function.start)
			loop = (struct code_range){ MIN(loop.start, target), at };
	}
	return loop;
}

static bool loop_locks_a_file(struct frame frame)
{
	struct scan scan = { frame.module, MAX_INSTRUCTIONS };
	struct code_range ranges[64] = { loop_around(&scan, frame.address) };
	size_t count = 1, next = 0;
	for (int depth = 0; depth <= MAX_CALLEE_DEPTH; depth++)
		for (size_t end = count; next < end; next++)
			if (calls_a_lock(&scan, ranges[next], ranges, &count, ARRAY_SIZE(ranges)))
				return true;
	return false;
}

static bool is_in_locking_loop(const struct thread_view *thread)
{
	static const struct part part = { sizeof(struct map), map_fini_part };
	struct map *known = part_of(&thread->process->context->parts, &part);
	if (known->len > MAX_KNOWN)
		map_fini(known);
	// An interpreter's loop calls everything.
	vec_each(frame, &thread->backtrace.frames)
		if (frame_source_site(frame))
			return false;
	size_t first = MAX(frames_leave_system(thread), 1);
	for (size_t depth = first; depth < first + MAX_CALLERS; depth++) {
		struct frame frame = frame_at(thread, depth);
		if (!frame.module || !module_image(frame.module) || frame_is_in_system(frame))
			continue;
		if (!map_get(known, module_id(frame.module), frame.address))
			map_put(known, module_id(frame.module), frame.address,
				1 + loop_locks_a_file(frame));
		if (map_get(known, module_id(frame.module), frame.address) > 1)
			return true;
	}
	return false;
}

const struct lock_attempt *lock_attempt_take(struct thread_view *thread)
{
	if (!sleeps_briefly(thread))
		return NULL;
	struct lock_attempt *attempt = attempt_of(thread);
	if (!attempt->is_made && !(is_in_locking_loop(thread) && lock_attempt_make(thread)))
		return NULL;
	attempt->is_made = false;
	return attempt;
}
