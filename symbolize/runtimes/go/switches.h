// Go does some of a goroutine's work on its thread's own stack: growing a stack, helping the
// collector, calling C, reading the clock. This leads a walk from there back to the goroutine.
#pragma once

#include "symbolize/runtimes/runtime.h"

extern const struct frame_reader go_frames;
