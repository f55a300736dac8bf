// Whether a source file is of a Rust crate that was downloaded, wherever CARGO_HOME is.
#pragma once

#include "core/base.h"

static inline bool path_is_in_crate(const char *path)
{
	// The last two are Debian's crates, and those that the standard library uses.
	return ends_with(path, ".rs") &&
	       (strstr(path, "/registry/src/") || strstr(path, "/git/checkouts/") ||
		strstr(path, "/usr/share/cargo/registry/") || starts_with(path, "/rust/deps/"));
}
