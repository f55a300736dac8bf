// The distinct frames that runtimes have named, which last as long as the recording.
#pragma once

#include "symbolize/runtimes/runtime.h"

// All zeros is an empty set.
struct source_sites {
	struct strings strings;
	struct map by_place;
	VEC(struct source_site *) owned;
};

// The site's strings are those of `strings`. The first gives NULL for one that has not been added.
const struct source_site *source_sites_find(const struct source_sites *sites,
					    struct source_site site);
const struct source_site *source_sites_add(struct source_sites *sites, struct source_site site);

// The one set that all processes share.
struct source_sites *source_sites_of(const struct process_view *process);
