// What `run`, `attach` and `dump` share: a sampler, its journal, and the way from there to the
// output.
#pragma once

#include "cli/recording_state.h"

// Takes over the sampler, opens the output, and starts. The output is named after that target; with
// no name there is none. On failure nothing is left.
bool recording_start(struct recording *recording, const struct settings *settings,
		     struct sampler *sampler, const char *name, int pid, struct error *err);

// Waits a moment, at most until the deadline, or until `other_fd` is readable. Prints findings and
// dumps itself; returns true with any other event.
bool recording_wait(struct recording *recording, int other_fd, int64_t deadline_ns,
		    struct sampler_event *event);

// Asks for a last look and the end of the journal.
void recording_request_finish(struct recording *recording, bool command_has_exited);

// After that: waits for the end, and builds the profile.
void recording_collect(struct recording *recording);

// From here on, INT keeps the journal, says how to finish, and ends psamp.
void recording_allow_interrupt(struct recording *recording);

// Writes the output and removes the journal. If that fails, it says so and keeps the journal.
// A folder that is gone is made again only if nothing runs that could be about to make it.
// An output that is a pipe may still be on its way afterwards, and is not saved until it is
// through.
void recording_save(struct recording *recording, bool may_create_folder);

// While something else is waited for: keeps the journal on disk, and such an output moving.
void recording_tend(struct recording *recording);

// At the very end: waits for that output, as cli/linger.h says.
void recording_deliver(struct recording *recording);

// A command that did not end by itself also gets every stack. `cut_short_by` is a word, or NULL.
void recording_print_summary(struct recording *recording, const char *cut_short_by);
// The summary's last line, once the output is saved. It is not repeated unless the place changes.
void recording_print_place(struct recording *recording);

// Removes the journal of a recording that has nothing in it.
void recording_discard(struct recording *recording);
void recording_fini(struct recording *recording);
