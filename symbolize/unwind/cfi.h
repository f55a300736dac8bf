// A module's unwind rules: from .eh_frame, then .debug_frame, both decoded by libdw, and else from
// its instructions. Cached by exact address, because the range that dwarf_frame_info() gives is
// wrong after DW_CFA_restore_state (elfutils 0.188).
#pragma once

#include "symbolize/elf/module.h"
#include "symbolize/unwind/rule.h"
#include "symbolize/unwind/stack_copy.h"
#include "symbolize/x86_64/frame.h"

// The first call starts to build the module's indexes. NULL until they are there, which `wait`
// waits for. The module must have an image.
struct cfi *cfi_of(struct module *module, bool wait);

// For a caller, vaddr is the return address minus 1. The rule holds until the next call.
const struct rule *cfi_rule(struct cfi *cfi, uint64_t vaddr, bool is_caller);

// Applies a RULE_GENERAL to *regs. *is_signal says whether the caller was interrupted, not calling.
bool cfi_step_general(struct cfi *cfi, uint64_t vaddr, struct stack_copy *stack, struct regs *regs,
		      bool *is_signal);

// How far the frame pointer lies above sp at that address.
struct frame_span cfi_frame_span(struct cfi *cfi, uint64_t vaddr, bool is_caller);
