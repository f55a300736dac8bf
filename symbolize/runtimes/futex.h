// A futex wait, with the memory around its word, as runtimes get it to tell which object that is a
// part of. The object's layout decides, since a stripped program has no names; names settle what
// layout cannot.
#pragma once

#include <linux/futex.h>

#include "symbolize/runtimes/frames.h"

enum {
	FUTEX_AROUND_BYTES = 64, // on each side of the word
	MAX_TID = 1 << 22,
};

struct futex {
	struct thread_view *thread;
	uint64_t address;
	uint32_t value; // that the thread went to sleep on
	int command;
	bool is_private;
	bool is_from_outside_libc;
	uint8_t around[2 * FUTEX_AROUND_BYTES];
};

// Whether the call was made through libc's syscall(), which libc's own locks never use.
bool futex_is_from_outside_libc(const struct thread_view *thread);

// False if the memory cannot be read.
bool futex_init(struct futex *futex, struct thread_view *thread);

// At that offset from the word.
uint32_t futex_word(const struct futex *futex, int offset);
uint64_t futex_pointer(const struct futex *futex, int offset);

// Whether it could be a number of threads that is not 0.
static inline bool is_count(uint64_t number)
{
	return number && number < MAX_TID;
}

// Makes the object that has the word at that offset the one that is waited for. Returns `kind`.
const struct wait_kind *futex_found(struct futex *futex, const struct wait_kind *kind, int offset);

// For an object that keeps its owner's thread id in a word at this address.
void futex_set_owner_word(struct thread_view *thread, uint64_t address);

// Appends a variable's name as it is in the source.
void futex_variable_name(const struct symbol *symbol, struct text *out);

// Names the thread's wait after the variable that holds its object, if there is one.
void futex_name_variable(struct thread_view *thread);

// Whether the thread sleeps on a futex that no longer has the value that it went to sleep on.
bool futex_word_changed(const struct thread_view *thread);
