#include <fcntl.h>
#include <ucontext.h>
#include <unistd.h>

#include "core/io.h"
#include "symbolize/unwind/unwind.h"
#include "tests/unit/unit.h"

// The target is this process, until *has_exited is set.
static size_t read_memory(void *has_exited, uint64_t address, void *buffer, size_t size)
{
	scoped_fd fd = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
	return *(bool *)has_exited ? 0 : read_at(fd, buffer, size, address);
}

static bool read_maps(void *has_exited, struct text *out)
{
	scoped_fd fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
	return !*(bool *)has_exited && read_rest(fd, out, SIZE_MAX);
}

static int open_file(void *has_exited, const struct mapping *mapping)
{
	return open(mapping->path, O_RDONLY | O_CLOEXEC);
}

static bool still_mapped(void *has_exited, const struct mapping *mapping)
{
	return !*(bool *)has_exited;
}

static int open_root(void *has_exited)
{
	return -1;
}

// A sample is unwound after its thread has been let go, and the last one races with the exit.
static void both_unwinders_finish_the_stack_of_a_process_that_has_exited(void **state)
{
	bool has_exited = false;
	struct space_source source = {
		.memory = { read_memory, &has_exited },
		.read_maps = read_maps,
		.open_file = open_file,
		.still_mapped = still_mapped,
		.open_root = open_root,
	};
	struct module_cache *cache = module_cache_new(&(struct debug_options){ 0 });
	struct space *space = space_new(cache, &source);

	ucontext_t here;
	assert_int_equal(getcontext(&here), 0);
	struct regs regs = { 0 };
	regs_set(&regs, DWARF_PC, (uint64_t)here.uc_mcontext.gregs[REG_RIP]);
	regs_set(&regs, DWARF_SP, (uint64_t)here.uc_mcontext.gregs[REG_RSP]);
	regs_set(&regs, DWARF_FP, (uint64_t)here.uc_mcontext.gregs[REG_RBP]);
	regs_set(&regs, DWARF_RBX, (uint64_t)here.uc_mcontext.gregs[REG_RBX]);
	static uint8_t bytes[64 * 1024];
	uint64_t sp = regs.value[DWARF_SP];
	struct stack_range ranges[2] = {
		{ sp, read_memory(&has_exited, sp, bytes, sizeof(bytes)), bytes },
	};
	static struct stack_copy stack;
	stack_copy_init(&stack, ranges, source.memory);

	struct unwind_request request = {
		.space = space, .stack = &stack, .regs = &regs, .tid = getpid(), .wait = true
	};
	struct backtrace alive = { 0 }, gone = { 0 };
	assert_true(unwind(&request, &alive));
	assert_int_equal(alive.quality, UNWIND_COMPLETE);
	has_exited = true;
	for (int with_libunwind = 0; with_libunwind < 2; with_libunwind++) {
		if (with_libunwind)
			request.unwinder = UNWINDER_LIBUNWIND;
		assert_true(unwind(&request, &gone));
		assert_int_equal(gone.quality, UNWIND_COMPLETE);
		assert_int_equal(gone.frames.len, alive.frames.len);
		assert_memory_equal(gone.frames.at, alive.frames.at,
				    alive.frames.len * sizeof(*alive.frames.at));
	}
	vec_fini(&alive.frames);
	vec_fini(&gone.frames);
	space_free(space);
	module_cache_free(cache);
}

int main(void)
{
	const struct CMUnitTest unwinding[] = {
		cmocka_unit_test(both_unwinders_finish_the_stack_of_a_process_that_has_exited),
	};
	return cmocka_run_group_tests(unwinding, NULL, NULL);
}
