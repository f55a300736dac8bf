// The journal's stacks, addresses and modules. Each is written once, and each address is named
// once, off the sampling path. JIT code that had no name then gets one more try, when its process
// or the log ends.
#pragma once

#include "core/notes.h"
#include "symbolize/unwind/unwind.h"

struct site_log *site_log_new(struct journal *journal, struct notes *notes);

// The key of a stack whose frames are innermost first; 0 for an empty one.
// They are called from `stack`, which may be 0.
int64_t site_log_stack(struct site_log *log, int64_t stack, const struct frame *frames,
		       size_t count);

// Writes the names of the last batch if it is done, and then starts on the next.
void site_log_name_in_background(struct site_log *log);

// Names all that is left, and waits for that.
void site_log_name_all(struct site_log *log);

// The same, and leaves the JIT code that still has no name for its last try.
void site_log_retry_nameless(struct site_log *log);

// After that last try, which site_log_name_all() makes.
void site_log_free(struct site_log *log);
