// Takes patches out of a process all of whose threads are held.
#pragma once

#include "sampler/trace/patient.h"

// Puts the code back as it was, for the arena at that address. The trampolines stay mapped, since a
// thread may be in them. Returns whether all could be written.
bool unpatch(struct patient *patient, uint64_t arena);

// After that: unmaps the arena and its trampolines if no thread is in them. Otherwise it adds their
// extents to `in_use`, a start and an end for each.
void unpatch_unmap(struct patient *patient, const struct mapping *arena, struct addresses *in_use);
