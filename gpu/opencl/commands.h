// Kernels and transfers, and the calls that wait for them. Each command gets an event, whose times
// are read when it is complete.
#pragma once

#include "gpu/opencl/loader.h"

// Before any call is passed on. `spare` takes the event of a command for which the program wants
// none.
void command_prepare(struct call *call, cl_event *spare);
// After one that succeeded. Returns the event of a command that is to be followed, or NULL.
cl_event command_announce(struct call *call);
// After the call's own record.
void command_follow(cl_event event, uint64_t id);
