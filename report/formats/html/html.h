// A profile as one page that needs no network.
#pragma once

#include "core/spool.h"
#include "report/analysis/view.h"

// `view` is the one that it opens with.
void write_html(struct spool *spool, const struct profile *profile, enum view view);
