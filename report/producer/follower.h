// Follows the journal of a recording that is under way, and gives it out as windows: profiles that
// hold the rows of a short time, with only the stacks that those need. Times are the recording's.
#pragma once

#include "core/profile.h"

// Borrows the journal's file.
struct follower *follower_new(int journal_fd);
void follower_free(struct follower *follower);

// The one profile that holds each window in turn. It keeps its hosts, processes and threads.
const struct profile *follower_profile(const struct follower *follower);

struct follower_state {
	bool is_at_end;	    // of what has been written
	int64_t known_ns;   // the journal goes up to here
	int64_t settled_ns; // up to here, its stacks have their names and no more rows are expected
};

// Reads a little more of the journal.
struct follower_state follower_read(struct follower *follower);

// Begins the next window, which ends at until_ns. A thread that has not changed since the last has
// a sample in it only `with_idle`; its next sample makes up for that. Where a thread's samples end
// there is one with no state.
void follower_advance(struct follower *follower, int64_t until_ns, bool with_idle);

// Puts the window's rows into the profile, cut to the span. With `is_last`, also the rows that are
// known already and belong to later windows.
void follower_show(struct follower *follower, struct span span, bool is_last);
