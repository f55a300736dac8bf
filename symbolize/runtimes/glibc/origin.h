// Which stored frames are the C library's.
#pragma once

#include "symbolize/runtimes/origin.h"

enum code_origin glibc_origin_of(const struct stored_frame *frame);
