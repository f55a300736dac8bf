// The headline of a look with no progress and no finding: what the main thread waits for, who could
// end that, and what is at the end of that chain.
#pragma once

#include "report/text/parties_text.h"

// Writes all but the departures and the last line. Returns that line's advice, or NULL.
const char *write_waiting(struct headline *headline);

// The same for a dump that finds something moving: the main thread's chain, and those who run.
const char *write_running(struct headline *headline);
