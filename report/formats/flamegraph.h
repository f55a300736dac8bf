// A flamegraph as one SVG file. It reads well as a picture; its script adds zoom and search.
#pragma once

#include "report/analysis/call_tree.h"

// A tree that compares two profiles is coloured by change. The profile gives the heading.
void write_flamegraph(struct text *out, const struct call_tree *tree, const struct profile *profile,
		      enum view view);
