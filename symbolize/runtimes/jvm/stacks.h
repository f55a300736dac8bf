// Java frames, in their place among the native ones. A compiled frame keeps no frame pointer, but
// the JVM knows its size.
#pragma once

#include "symbolize/runtimes/runtime.h"

extern const struct frame_reader jvm_frames;
