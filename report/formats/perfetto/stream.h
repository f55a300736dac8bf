// A recording that is under way, as packets for a trace that has other writers too. It takes one
// window of the recording after another, and slices go on from each to the next.
#pragma once

#include "core/profile.h"

// Every window is a state of this one profile, whose processes and threads keep their keys.
struct stream *stream_new(const struct profile *profile);
void stream_free(struct stream *stream);

// The packets so far, as in a trace file. The caller removes those that it has sent.
struct text *stream_packets(struct stream *stream);

// Adds the profile's present rows. zero_ns is the trace's time at the recording's start.
void stream_add_window(struct stream *stream, int64_t zero_ns);

// Ends each slice where its last sample did. What follows has its own names and tracks, so it can
// be read when a ring buffer has lost all before it.
void stream_start_over(struct stream *stream);
