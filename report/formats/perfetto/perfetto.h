// A profile as a trace in Perfetto's own protobuf format.
#pragma once

#include "core/profile.h"
#include "core/spool.h"

void write_perfetto(struct spool *spool, const struct profile *profile);
