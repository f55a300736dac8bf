// Whose code a Go function is.
#pragma once

#include "symbolize/runtimes/origin.h"

// Whether a function's package is in Go's standard library, if it is Go's at all.
bool go_is_standard(const char *function);

enum code_origin go_origin_of(const struct stored_frame *frame);
