// With --keep or --rotate, a recording has one journal for each period, and each journal numbers
// its processes and threads from 1. The rest of the sampler knows them by keys that last for the
// whole recording. This turns the one kind into the other as rows are written.
#pragma once

#include "core/journal.h"

struct remembered_rows {
	struct map by_key; // (table, lasting key): the row
	struct strings strings;
};

// Start it with the first two.
struct period_keys {
	struct journal *journal;
	bool has_periods;
	bool is_later_period;
	struct map keys; // (table, lasting key): the journal's
	int64_t last_process, last_thread;
	// A GPU's work may be told after its thread has ended, and so in the next period.
	struct remembered_rows now, before;
};

// The journal's key, or 0 for one that has not been heard of for a whole period.
int64_t period_key(struct period_keys *keys, enum table_id table, int64_t lasting);

// As journal_add(), for a row with lasting keys.
void period_keys_add(struct period_keys *keys, int type, const void *row);

// The journal has begun afresh.
void period_keys_turn(struct period_keys *keys);
void period_keys_fini(struct period_keys *keys);
