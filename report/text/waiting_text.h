// The headline of a look with no progress and no finding: what the main thread waits for, who could
// end that, and what is at the end of that chain.
#pragma once

#include "report/text/parties_text.h"

// Writes all but the departures and the last line. Returns that line's advice, or NULL.
const char *write_waiting(struct headline *headline);

// Where something makes progress: the main thread's chain, if that ends in a wait all the same.
void write_main_chain(struct headline *headline);
