// One screen of `psamp top`: the verdict, the threads and the hottest functions.
#pragma once

#include "core/profile.h"

enum top_order {
	TOP_BY_CPU,
	TOP_BY_WAIT, // those that wait for someone first
	TOP_BY_NAME,
	TOP_BY_ID,
	TOP_ORDER_COUNT,
};
extern const char *const top_order_words[TOP_ORDER_COUNT];

// What the user has asked to see.
struct top_view {
	size_t rows, columns;
	bool is_log; // so a long row goes on in the next, and is not cut
	enum top_order order;
	int64_t chosen_tid; // or 0
	int steps;	    // down from that one, which are still to be taken
	bool shows_stack;   // of that one, in place of the functions
};

// The profiles are of consecutive stretches of time, the latest last, with their functions
// totalled. It takes the view's steps.
void write_top(struct text *out, struct profile *const *profiles, size_t count,
	       struct top_view *view);
