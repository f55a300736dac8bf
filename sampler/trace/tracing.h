// Function tracing in a recording: which processes get patched and when, and the end of that.
// All of it runs on the sampling thread. Each function but the first takes NULL, and does nothing.
#pragma once

#include "sampler/observe/tree.h"

// NULL unless the configuration asks for it, or there is a command, which may start a rewritten
// program. That command must not have started yet.
struct tracing *tracing_new(struct tree *tree);
void tracing_free(struct tracing *tracing);

// Once there is a recorder. For `attach`, it patches the processes.
void tracing_begin(struct tracing *tracing, int64_t zero_ns);

// Sees to the processes that have started a program or loaded a library, and wait for psamp.
// Returns whether there were any.
bool tracing_serve(struct tracing *tracing);

// Before each burial of what has ended.
void tracing_drain(struct tracing *tracing);

// Whether a rewritten program that started this psamp has forks left, which may have left its tree.
bool tracing_has_users(const struct tracing *tracing);

// Writes the totals so far.
void tracing_total(struct tracing *tracing);

// Writes the totals, and for `attach` takes the patches out.
void tracing_finish(struct tracing *tracing);
