#include "core/text.h"
#include "symbolize/unwind/stack_copy.h"
#include "symbolize/x86_64/decode.h"
#include "symbolize/x86_64/loops.h"
#include "tests/unit/unit.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>
#include <stdio.h>

// The C library has every kind of instruction, up to AVX-512.
static void lengths_agree_with_objdump(void **state)
{
	Dl_info library;
	assert_true(dladdr((void *)gnu_get_libc_version(), &library));
	scoped_free char *command =
		must_format("objdump -d -j .text --insn-width=16 %s", library.dli_fname);
	FILE *listing = popen(command, "r"); // NOLINT(cert-env33-c)
	size_t checked = 0;
	for (char line[512]; fgets(line, sizeof(line), listing);) {
		char *hex = strstr(line, ":\t"), *mnemonic = hex ? strchr(hex + 2, '\t') : NULL;
		// objdump shows fwait and the instruction after it as one.
		if (!mnemonic || strstr(mnemonic, "(bad)") || starts_with(hex, ":\t9b "))
			continue;
		*mnemonic = '\0';
		uint8_t bytes[32] = { 0 };
		size_t length = 0;
		for (hex += 2; *hex > ' ' && length < 16; hex++)
			bytes[length++] = (uint8_t)strtoul(hex, &hex, 16);
		struct instruction decoded;
		if (!x86_decode(cursor_over(bytes, sizeof(bytes)), &decoded) ||
		    decoded.length != length)
			fail_msg("%s: length %d", line, decoded.length);
		checked++;
	}
	assert_int_equal(pclose(listing), 0);
	assert_true(checked > 100000);
}

static void a_call_can_read_both_ways(void **state)
{
	// mov -0x18(%rbp), %rax; nop; nop; call *%rax
	struct call_before call = x86_call_before((const uint8_t *)"\x8b\x45\xe8\x90\x90\xff\xd0");
	assert_true(call.direct && call.indirect);
	call = x86_call_before((const uint8_t *)"\x90\x90\xe8\xfb\xff\xff\xff");
	assert_true(call.direct && !call.indirect && call.offset == -5);
	call = x86_call_before((const uint8_t *)"\x90\x90\x90\x90\x90\xff\xe0");
	assert_false(call.direct || call.indirect);
}

static void only_a_loop_that_changes_nothing_is_a_wait(void **state)
{
	// pause; cmpl $0, (%rdi); je back. Then the same with incl (%rsi) for the pause.
	assert_true(x86_is_wait_loop(cursor_over("\xf3\x90\x83\x3f\x00\x74\xf9", 7), 2));
	assert_false(x86_is_wait_loop(cursor_over("\xff\x06\x83\x3f\x00\x74\xf9", 7), 2));
}

static void a_result_is_followed_back_to_its_call(void **state)
{
// Each starts with call *%rbx.
#define REPEATS(code, result)                                                                      \
	x86_repeats_at_once(cursor_over("\xff\xd3" code, sizeof(code) + 1), 2, result)
	// test %eax, %eax; js back; ret
	assert_true(REPEATS("\x85\xc0\x78\xfa\xc3", -EAGAIN));
	assert_false(REPEATS("\x85\xc0\x78\xfa\xc3", 1));
	// The same with jns: it leaves when the call fails.
	assert_false(REPEATS("\x85\xc0\x79\xfa\xc3", -EAGAIN));
	// cmpl $11, (%r12); je back; ret
	assert_true(REPEATS("\x41\x83\x3c\x24\x0b\x74\xf7\xc3", -EAGAIN));
	assert_false(REPEATS("\x41\x83\x3c\x24\x0b\x74\xf7\xc3", -EINTR));
	// incl (%rsi); jmp back
	assert_false(REPEATS("\xff\x06\xeb\xfa", -EAGAIN));
	// cmpl $0, (%rsi); je back; ret: a flag decides.
	assert_false(REPEATS("\x83\x3e\x00\x74\xf9\xc3", 0));
}

static void a_bare_loop_has_no_way_round_that_works(void **state)
{
// Each starts with call *%rbx.
#define BARE(code) x86_is_in_bare_loop(cursor_over("\xff\xd3" code, sizeof(code) + 1), 2)
	// cmpl $0, (%rsi); je back; ret
	assert_true(BARE("\x83\x3e\x00\x74\xf9\xc3"));
	// The same, with incl (%rdi) on the way out, and then with a jump back after that.
	assert_true(BARE("\x83\x3e\x00\x74\xf9\xff\x07\xc3"));
	assert_false(BARE("\x83\x3e\x00\x74\xf9\xff\x07\xeb\xf5"));
	// With call *%rcx in its place, and with jmp *%rcx, which may lead anywhere.
	assert_false(BARE("\x83\x3e\x00\x74\xf9\xff\xd1\xeb\xf5"));
	assert_false(BARE("\x83\x3e\x00\x74\xf9\xff\xe1"));
	// ret: there is no loop.
	assert_false(BARE("\xc3"));
}

static void a_loop_that_follows_pointers_advances(void **state)
{
#define ADVANCES(code) x86_wait_loop_advances(cursor_over(code, sizeof(code) - 1), 0)
	// mov (%rdi), %eax; test %eax, %eax; je back. Then mov (%rax), %rax, with jne.
	assert_false(ADVANCES("\x8b\x07\x85\xc0\x74\xfa"));
	assert_true(ADVANCES("\x48\x8b\x00\x85\xc0\x75\xf9"));
	// mov (%rdi,%rcx,4), %eax. Then with %rax for the index.
	assert_false(ADVANCES("\x8b\x04\x8f\x85\xc0\x74\xf9"));
	assert_true(ADVANCES("\x8b\x04\x87\x85\xc0\x75\xf9"));
	// mov -8(%rbp), %rax; mov (%rax), %rax; test; je back. Then with mov %rax, -8(%rbp).
	assert_false(ADVANCES("\x48\x8b\x45\xf8\x48\x8b\x00\x85\xc0\x74\xf5"));
	assert_true(ADVANCES("\x48\x8b\x45\xf8\x48\x8b\x00\x48\x89\x45\xf8\x85\xc0\x75\xf1"));
	// xor %eax, %eax; lock cmpxchg %edx, (%rdi); jne back. Then with lea 1(%rax), %edx first.
	assert_false(ADVANCES("\x31\xc0\xf0\x0f\xb1\x17\x75\xf8"));
	assert_true(ADVANCES("\x8d\x50\x01\xf0\x0f\xb1\x17\x75\xf7"));
}

static void work_is_told_from_the_wait_beside_it(void **state)
{
	char text[] = "\xe8\0\0\0\x40" // 0: call
		      "\x83\x3f\x00"   // 5: cmpl $0, (%rdi)
		      "\x74\xf6"       // 8: je 0
		      "\x01\xc0"       // 10: add %eax, %eax
		      "\xff\xc9"       // 12: dec %ecx
		      "\x75\xfa"       // 14: jne 10
		      "\xeb\xf3"       // 16: jmp 5
		      "\xc3";	       // 18: ret
	struct cursor code = cursor_over(text, sizeof(text) - 1);
	static const size_t offsets[] = { 0, 5, 8, 10, 12, 14, 16, 18, 19, 1000 };
	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++)
		assert_int_equal(x86_is_in_plain_loop(code, offsets[i]),
				 offsets[i] >= 10 && offsets[i] <= 16);
	text[10] = '\xf3'; // pause
	text[11] = '\x90';
	assert_false(x86_is_in_plain_loop(code, 12));
}

static void sched_yield_is_known_without_its_name(void **state)
{
	// nop; mov $24, %eax; syscall; cmp $-4095, %rax; jae; ret; nop. Then the same for getpid.
	char text[] = "\x90\xb8\x18\0\0\0\x0f\x05\x48\x3d\x01\xf0\xff\xff\x73\x01\xc3\x90";
	struct cursor code = cursor_over(text, sizeof(text) - 1);
	for (size_t offset = 0; offset < 2 * code.size; offset++)
		assert_int_equal(x86_is_in_yield(code, offset), offset >= 1 && offset <= 16);
	text[2] = 39;
	assert_false(x86_is_in_yield(code, 8));
}

static void a_stack_copy_has_bounds(void **state)
{
	static const uint64_t words[] = { 11, 22 };
	static struct stack_copy copy;
	struct stack_range ranges[2] = { { 0x7000, sizeof(words), (const uint8_t *)words } };
	stack_copy_init(&copy, ranges, (struct memory_reader){ 0 });
	uint64_t word = 0;
	assert_true(stack_copy_read(&copy, 0x7008, &word));
	assert_int_equal(word, 22);
	assert_false(stack_copy_read(&copy, 0x7009, &word));
	assert_false(stack_copy_read(&copy, 0x6ff8, &word));
	assert_false(stack_copy_read(&copy, UINT64_MAX - 3, &word));
}

int main(void)
{
	const struct CMUnitTest code[] = {
		cmocka_unit_test(lengths_agree_with_objdump),
		cmocka_unit_test(a_call_can_read_both_ways),
		cmocka_unit_test(only_a_loop_that_changes_nothing_is_a_wait),
		cmocka_unit_test(a_result_is_followed_back_to_its_call),
		cmocka_unit_test(a_bare_loop_has_no_way_round_that_works),
		cmocka_unit_test(a_loop_that_follows_pointers_advances),
		cmocka_unit_test(work_is_told_from_the_wait_beside_it),
		cmocka_unit_test(sched_yield_is_known_without_its_name),
		cmocka_unit_test(a_stack_copy_has_bounds),
	};
	return cmocka_run_group_tests(code, NULL, NULL);
}
