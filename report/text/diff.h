// What got slower or faster between two recordings. Functions are matched by name.
#pragma once

#include "report/analysis/call_tree.h"
#include "report/text/calls_diff.h"

struct change {
	const char *function;
	struct comparison own;
	int64_t old_total_ns, new_total_ns; // with callees
};

struct diff {
	enum view view;
	struct call_tree tree;
	VEC(struct change) changes; // those beyond noise first, and the largest first
	struct call_changes calls;
	bool has_samples;
};

void diff_init(struct diff *diff, const struct profile *old, const struct profile *new,
	       enum view view);
void diff_fini(struct diff *diff);
// Of the whole, in percent; infinite if there was no time before.
double diff_growth(const struct diff *diff);

void write_diff_text(struct text *out, const struct diff *diff, size_t limit);
void write_diff_json(struct text *out, const struct diff *diff);
