// Cores as they are kept: systemd-coredump compresses them, and people do to send them.
#pragma once

#include "core/error.h"

// A file with the core's bytes that can be read at any offset, or -1. For a compressed core or a
// pipe, that is a scratch file with holes for its zeros. A stream that ends early gives what it
// has.
int core_unpack(int fd, const char *name, struct error *err);
