// What a plan will and will not trace, in words.
#pragma once

#include "instrument/plan.h"

// A line for each function that was asked for: what becomes of it, its name, and why.
void write_plan_list(struct text *out, const struct plan *plan);

bool plan_traces_any(const struct plan *plan);
// Adds to `counts`, by treatment.
void plan_count(const struct plan *plan, size_t counts[TREATMENT_COUNT]);
// "12 functions timed, 1 counted only and 2 skipped".
void write_plan_counts(struct text *out, const size_t counts[TREATMENT_COUNT]);

// Once for each reason why functions are only counted or are skipped, with the first of their
// names.
void plan_tell_shortfalls(const struct plan *plan,
			  void (*tell)(const char *code, const char *message, void *context),
			  void *context);
