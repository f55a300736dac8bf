// Which time of a profile is shown.
#pragma once

#include "core/profile.h"

enum view {
	VIEW_DEFAULT = -1, // whichever suits the format
	VIEW_WALL,
	VIEW_CPU,
	VIEW_BLOCKED,
	VIEW_GPU,    // of kernels, not of samples
	VIEW_ACTIVE, // wall time, less that in which a thread is idle
};

extern const char *const view_words[], *const view_titles[];

// What a picture shows unless it is told: in a hang, the threads that rest are the story.
enum view picture_view(const struct profile *profile);

// A process that merely holds something that a target waits for is in no view.
static inline bool thread_is_target(const struct profile *profile, const struct thread_row *thread)
{
	return !same_string(profile_process(profile, thread->process)->role, "holder");
}

static inline int64_t view_weight_ns(const struct profile *profile, const struct sample_row *sample,
				     enum view view)
{
	if (view == VIEW_GPU ||
	    !thread_is_target(profile, profile_thread(profile, sample->thread)) ||
	    (view == VIEW_BLOCKED && sample->state == STATE_RUNNING) ||
	    (view == VIEW_ACTIVE && sample->idle > 0))
		return 0;
	return MAX(view == VIEW_CPU ? sample->cpu_ns : sample->duration_ns, 0);
}
