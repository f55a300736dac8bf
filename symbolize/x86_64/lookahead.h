// Follows a frame's 64-bit x86 code from where it will go on, along every branch and into small
// functions such as a guard's destructor, to see what it will do with a lock. It runs nothing.
#pragma once

#include "symbolize/elf/module.h"
#include "symbolize/x86_64/machine.h"

enum lock_action {
	LOCK_UNTOUCHED,
	LOCK_TAKEN,
	LOCK_RELEASED,
};

enum lock_argument {
	LOCK_IS_FIRST_ARGUMENT,
	LOCK_IS_THIRD_ARGUMENT,
	LOCK_IS_IMPLIED, // there is only one
};

struct lock_call {
	enum lock_action action;
	enum lock_argument argument;
};

// Stands for the address of a lock that is implied.
#define IMPLIED_LOCK UINT64_MAX

struct lookahead {
	struct module *module;
	uint64_t bias, vaddr;
	const struct regs *regs;
	const struct memory_reader *memory;
	struct lock_call (*call_of)(const char *symbol);
	uint64_t lock; // if it is 0, it becomes the first that is released
	size_t *steps_left;
	struct machine *before; // has what the inner frames will store, and gets this one's too
};

struct outlook {
	// How often it will release the lock, whichever way it goes, before it returns or may take
	// it. Counted up to 2.
	int releases;
	bool may_take;
	bool is_unconcerned; // no such lock is in reach, whatever the registers and memory hold
};

struct outlook x86_look_ahead(struct lookahead *request);
