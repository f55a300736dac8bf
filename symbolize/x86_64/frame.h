// What a function's instructions say about its frame, for when there is no CFI or no frame pointer
// to apply it to. It follows the code's branches and tracks sp and rbp; it runs nothing.
//
// `pc` is the address in the file at which the frame goes on: for a caller, its return address.
#pragma once

#include "symbolize/elf/image.h"
#include "symbolize/unwind/rule.h"
#include "symbolize/unwind/stack_copy.h"

// Fills in a RULE_PLAIN if it can: from the function's start to pc where *rule has that start, and
// else from pc to a return.
void x86_rule_from_code(const struct image *image, uint64_t pc, bool is_caller, struct rule *rule);

struct frame_span {
	uint64_t bytes;
	bool exact; // else at least that many: the function uses alloca, realigns, or is unclear
};

// The distance from sp up to the frame pointer in the function that *rule gives the bounds of.
struct frame_span x86_frame_span(const struct image *image, const struct rule *rule, uint64_t pc,
				 bool is_caller);

// RULE_SIGNAL or RULE_OUTERMOST for the code that signal handlers and fibers return to, else
// RULE_NONE.
enum rule_kind x86_special_return(struct cursor code);

// Whether vaddr is in the straight run of code at the file's entry point, or in musl's thread
// entry.
bool x86_is_in_entry_code(const struct image *image, uint64_t vaddr);

// Whether vaddr is at the system call of glibc's clone or clone3, or between it and the return.
// They have no CFI there, since parent and child would need different ones.
bool x86_is_after_clone(const struct image *image, uint64_t vaddr);

// Finds the next jump, at or after *vaddr, that may leave the function at [start, end), and moves
// *vaddr to its last byte. *target is 0 if the jump is indirect.
bool x86_next_exit(const struct image *image, uint64_t start, uint64_t end, uint64_t *vaddr,
		   uint64_t *target);

// Replaces *regs, at the return from a signal handler, with those that the signal interrupted.
bool x86_step_signal_frame(struct stack_copy *stack, struct regs *regs);
