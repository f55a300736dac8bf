// Who waits for whom in a snapshot, as a graph whose knots are the candidates for findings.
#pragma once

#include "diagnose/knot.h"

enum strictness {
	// Anyone who may wake up again could end a wait, but for a library's housekeeping threads.
	GRAPH_STRICT,
	// Those who only sleep, or wait for the outside, are taken to stay out of it, and a wait
	// that could time out is taken to go on.
	GRAPH_LENIENT,
};

// The knot holds during the call only.
void wait_graph_each_knot(const struct snapshot *snapshot, enum strictness strictness,
			  void (*visit)(const struct knot *knot, const void *context),
			  const void *context);
