// Finds who could end each wait: a lock's owner, the other end of a pipe or socket, a child.
#pragma once

#include "sampler/system.h"

// Brings the holders of every thread's wait up to date, those of the holders included. A search can
// be costly, so a wait gets its first only if it was there at `last_look_ns` too, and then fewer
// the older it is. A wait that times out and is begun again counts as one. With FOREVER, all get
// one.
void holders_search(struct targets *targets, struct search *search, int64_t last_look_ns);

// When that will next search for the holders of this thread's wait.
int64_t holders_next_search_ns(struct thread *thread);
// All that it does for the wait until then.
void holders_follow_owner(struct search *search, struct thread *thread);
