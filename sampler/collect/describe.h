// A wait in plain words.
#pragma once

#include "sampler/proc/sockets.h"

// "audit_lock", "the mutex at 0x1234", "pipe:[77]".
void describe_object(const struct wait *wait, struct text *out);

// What the thread does, as a phrase such as "wants audit_lock", and what the kernel says of it.
void describe_wait(struct thread *thread, struct socket_tables *sockets,
		   struct wait_detail *detail);
void wait_detail_fini(struct wait_detail *detail);
