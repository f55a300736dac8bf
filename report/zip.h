// A profile as a zip of CSV tables, a summary and flamegraphs. See docs/zip-format.md.
#pragma once

#include "core/error.h"
#include "core/profile.h"

// fd is an empty regular file. Memory does not grow with the number of samples.
bool zip_write_profile(int fd, const struct profile *profile, struct error *err);

// Takes over fd. The profile, which the caller owns, has been checked; NULL if it is not valid.
struct profile *zip_read_profile(int fd, struct error *err);
