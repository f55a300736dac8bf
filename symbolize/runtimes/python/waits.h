// Waits for the GIL, and for Python's own locks, queues and threads.
#pragma once

#include "sampler/target.h"

// Makes a wait that the system call has been decoded into a Python one, where it is.
// gil_switches is the count from before the thread was seen.
void python_wait_decode(struct thread *thread, uint64_t gil_switches);
// Reads the holder afresh. False if this is not a wait whose holder Python records.
bool python_wait_read_holder(struct thread *thread);
// Whether another process, such as its parent, has an object of the same type at that address.
bool python_wait_object_is_in(const struct thread *thread, struct process *other);

// A thread that wants the GIL wakes every 5 ms to ask again, so the kernel cannot say whether it
// has moved. The GIL can: it counts each change of hands.
//
// Whether it has been waiting all the time since its last sighting.
bool gil_is_still_wanted(struct thread *thread);
// Whether, by a fresh look, one other thread has had the GIL for all that time.
bool gil_is_still_withheld(struct thread *thread);
