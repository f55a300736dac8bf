// Writes the readings of counters. Of equal ones in a row, only the first and the last get a row.
#pragma once

#include "core/journal.h"

// Start it with only `journal` set.
struct counter_log {
	struct journal *journal;
	struct map owners; // (scope, id): its series
};

// The row's strings are literals.
void counter_log_add(struct counter_log *log, const struct counter_row *row);

// Each writes the last readings that are still held back, and forgets their series.
void counter_log_end_process(struct counter_log *log, int64_t process);
void counter_log_end_all(struct counter_log *log);
