// Streams a recording to Perfetto's service, traced, as docs/perfetto.md describes. A thread of its
// own reads the journal's file, so the sampler never waits for it.
#pragma once

#include "core/profile.h"

struct producer;

// Call it before the recording starts. It borrows the file. If it fails for want of a service,
// *out is a producer all the same, which goes on trying.
bool producer_start(int journal_fd, struct producer **out, struct error *err);

// The journal is complete. Accepts NULL.
void producer_request_finish(struct producer *producer);

// Waits a limited time for the service to take the rest, and frees the producer. What went wrong
// is added to the profile's diagnostics. Either may be NULL.
void producer_finish(struct producer **producer, struct profile *profile);
