// Divides the CPU time that the kernel counted among the samples. docs/shares.md has the reasons.
//
// Only a sample that found its thread on a CPU gets any. A long run of work gets what the kernel
// counted for it. The rest was used in short runs, whose samples share it equally, so bursts get
// their time even where they are seldom met. What ended threads used unseen is shared among those
// of them that had a sample.
#pragma once

#include "core/journal.h"
#include "sampler/target.h"

// How a sighting is weighed.
enum weight {
	WEIGHT_NONE,
	WEIGHT_ON_CPU,	// a stop found the thread on a CPU
	WEIGHT_OFF_CPU, // or waiting for one
	WEIGHT_UNKNOWN, // it was not stopped, and a marker stands for its stack
	WEIGHT_EXACT,	// perf_event says how much
	WEIGHT_KERNEL,	// perf_event had no sample; it may have withheld those in the kernel
};

struct weighing {
	enum weight weight;
	int64_t cpu_ns;	 // the kernel's count, or for WEIGHT_EXACT the sample's own
	uint64_t sleeps; // grows with each of the thread's; as of its last stop
};

struct claim {
	struct sighting_record sample;
	struct moment end;
	int64_t expected_ns;
};

// Start it with all zeros but period_ns. While `recorder` is NULL, CPU time is only struck off.
struct ledger {
	struct recorder *recorder;
	int64_t period_ns;   // between ticks, lately
	int64_t credited_ns; // to samples and markers, in all
	VEC(struct claim) claims;
};

void ledger_note_tick(struct ledger *ledger, int64_t interval_ns);

// Records the thread's latest sighting with its share.
void ledger_add_sighting(struct ledger *ledger, struct thread *thread, struct weighing weighing);

// Gives out all that the thread has used, as of its count when last read.
void ledger_settle(struct ledger *ledger, struct thread *thread, struct moment at);

// What the thread has used that no sample has been given yet.
int64_t ledger_owed_ns(const struct thread *thread);

// Shares out what ended threads used unseen, as far as their samples can stand for it.
void ledger_pay_claims(struct ledger *ledger, int64_t unseen_ns);
