// Who has the other end of a pipe or of a local socket.
#pragma once

#include "sampler/system.h"

// For a read or a write.
void find_other_end(struct search *search, struct thread *thread);

// For a poll: whether it is a server's, and who has the other ends if it is on pipes and pidfds
// alone.
void find_polled_ends(struct search *search, struct thread *thread);

// For a poll of which the runtimes have said all that they know. Finds the other ends if it has
// sockets or wake-up descriptors too, or else makes it a wait that only its holders can end.
bool refine_poll(struct search *search, struct thread *thread);
