// A flamegraph as one SVG file. It reads well as a picture; its script adds zoom and search.
#pragma once

#include "report/view.h"

void write_flamegraph(struct text *out, const struct profile *profile, enum view view);
