// A live process as symbolize/ needs it: its memory, its mappings and its files.
#pragma once

#include "sampler/target.h"

// Gives the process its address space.
void process_source_init(struct process *process);

// The same, and makes sure that it can be read. On failure *why says what stands in the way; its
// errnum is ESRCH if the process is gone, and ENOEXEC if it is of a kind that psamp cannot read.
bool process_source_open(struct process *process, struct error *why);

// Its mappings by perf_event's account, for when /proc has them no more.
struct text *process_told_maps(const struct process *process);
