// A profile as a zip of CSV tables, a summary and pictures. See docs/zip-format.md.
#pragma once

#include "core/profile.h"
#include "report/store/archive.h"

// fd is an empty regular file. Memory does not grow with the number of samples.
bool zip_write_profile(int fd, const struct profile *profile, struct error *err);

// Each gives a profile that has been checked, which the caller owns; or NULL.
struct profile *zip_read_profile(struct archive *archive, struct error *err);
// The one recording at that path. `skipped` is as in archive.h, and may be NULL.
struct profile *zip_load(const char *path, void (*skipped)(const char *why), struct error *err);
