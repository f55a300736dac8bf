// SO_RCVTIMEO and SO_SNDTIMEO, which /proc does not show. They are read from a copy of the
// descriptor, which is closed again at once.
#pragma once

#include "sampler/system.h"

// Of the socket that the thread waits on. FOREVER if it has none, or that cannot be read.
int64_t socket_timeout_ns(struct search *search, const struct thread *thread, bool reading);
