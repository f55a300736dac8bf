// A look as text.
#pragma once

#include "report/analysis/look.h"

struct look_style {
	bool colour;
	bool in_full; // with idle threads' stacks, and the plumbing of the C library and its kin
};

// The verdict or findings, and then every thread's stack, with equal ones grouped.
void write_dump_text(struct text *out, const struct profile *profile, struct look_style style);

// The parts of that text.
void write_findings(struct text *out, const struct look *look, bool colour);
void write_verdict(struct text *out, const struct look *look, bool colour);
void write_stacks(struct text *out, const struct look *look, struct look_style style);
void write_wait_overview(struct text *out, const struct look *look);
