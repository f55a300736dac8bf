// State that belongs to one module, kept on a thread, a process or a file that many modules share.
// The owner of that object needs to know nothing of what is kept on it.
//
//	static const struct part risk_part = { sizeof(struct risk) };
//	struct risk *risk = part_of(&thread->parts, &risk_part);
#pragma once

#include "core/vec.h"

struct part {
	size_t size;
	void (*fini)(void *state); // may be NULL
};

struct part_state {
	const struct part *part;
	void *state;
};

// All zeros has none.
struct parts {
	struct part_state *at;
	size_t len, cap;
};

void *part_add(struct parts *parts, const struct part *part) __attribute__((returns_nonnull));
void parts_fini(struct parts *parts);

// The part's state, which is all zeros at first and never moves. Since nobody else can tell whether
// it has been made yet, that does not count as a change to `parts`.
static inline void *part_of(const struct parts *parts, const struct part *part)
{
	for (size_t i = 0; i < parts->len; i++)
		if (parts->at[i].part == part)
			return parts->at[i].state;
	return part_add((struct parts *)parts, part);
}
