// What the observer's files need of each other.
#pragma once

#include "sampler/observer.h"

// Asks the thread to stop. Returns the capture that its stop will fill, or NULL if it is refused.
struct capture *observer_interrupt(struct observer *observer, struct thread *thread);

// For the thread that is kept in its stop.
void observe_held(struct observer *observer, struct thread *thread);
