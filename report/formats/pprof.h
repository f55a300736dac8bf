// A profile in pprof's format: gzipped profile.proto, with all three views as its sample types.
#pragma once

#include "report/analysis/view.h"

// `view` is the one that readers show first.
void write_pprof(struct text *out, const struct profile *profile, enum view view);
