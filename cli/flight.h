// The flight recorder: --keep, --rotate, and saving while the recording goes on.
// docs/flight-recorder.md says what users see of it.
//
// It does one thing at a time. It asks the sampler for the journal so far, and may give it the file
// of the next period; it has the saver write that; and then it sees to whatever has come up since.
#pragma once

#include "cli/recording_state.h"

// Before the output is opened. Adds the path for that. `name` and `pid` are the first target's.
struct flight *flight_new(struct recording *recording, const char *name, int pid,
			  struct text *path);

// Each of these takes NULL, and then does nothing.
void flight_free(struct flight *flight);

// Call it often.
void flight_tend(struct flight *flight);
bool flight_needs_tending(const struct flight *flight, int64_t before_ns);
void flight_ask_to_save(struct flight *flight);

// It may take the event's profile or journal, and then leaves NULL there.
void flight_note_event(struct flight *flight, struct sampler_event *event);

// The recording is about to end, so nothing more is begun.
void flight_land(struct flight *flight);

// The profile for the output: that of this last journal, with what is kept from before it.
struct profile *flight_last_profile(struct flight *flight, const struct journal *journal,
				    const char *salvaged);

// The output is written, so what was kept for it may go.
void flight_discard(struct flight *flight);
