// The page's functions, frames and stacks. A sample has one stack for the tables, one for the
// flamegraph, and a line of own code; the page gets each such trio once.
#pragma once

#include "core/spool.h"
#include "report/analysis/function_index.h"
#include "report/analysis/picture.h"

struct page_stacks {
	struct ownership ownership;
	struct picture picture;
	struct function_index functions;
	struct numbered_stack *latest; // by stack: the last answer, which mostly holds again
	struct map numbers, charge_numbers;
	VEC(struct page_stack) all;
	VEC(const struct charge *) charges;
};

// It adds to the fold. The struct must not move.
void page_stacks_init(struct page_stacks *stacks, struct fold *fold);
void page_stacks_fini(struct page_stacks *stacks);

// From 0.
int64_t page_stacks_number(struct page_stacks *stacks, const struct sample_row *sample);

// After all samples have their numbers.
void write_stack_data(struct spool *spool, const struct page_stacks *stacks);
