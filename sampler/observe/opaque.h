// When to stop a blocked thread that only a stop can show; see proc/sleeper.h. psamp must decide
// without knowing the call. docs/sandboxes.md says what that costs the target.
#pragma once

#include "sampler/observe/capture.h"

enum sleeper_choice {
	SLEEPER_STOP,
	SLEEPER_KEEP,	// its last sighting
	SLEEPER_UNSEEN, // give its time to a marker
};
enum sleeper_choice sleeper_choose(struct thread *thread);

// For each capture, once it is unwound. True if it only bears out the thread's last sighting.
bool sleeper_is_as_before(const struct capture *capture, const struct backtrace *backtrace);
