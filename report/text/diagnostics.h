// The rows of diagnostics.csv as text. A harm is one that tells of a change to the target's
// results, and no limit or option hides it.
#pragma once

#include "core/profile.h"

bool diagnostic_is_harm(const struct diagnostic_row *row);
// That, or tracing that was asked for and has failed. These are said under --quiet too.
bool diagnostic_is_urgent(const struct diagnostic_row *row);

// Adds the harms of one profile to those of another.
void profile_add_harms(struct profile *to, const struct profile *from);

// Its message, and how often it happened.
void write_diagnostic(struct text *out, const struct diagnostic_row *row);

// A line for each harm, and then for at most `limit` of the others.
void write_diagnostics(struct text *out, const struct profile *profile, size_t limit);
