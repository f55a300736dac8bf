// Puts an arena and patches into a process.
#pragma once

#include "sampler/record/recorder.h"
#include "sampler/trace/link.h"
#include "sampler/trace/patient.h"

struct patcher {
	bool has_traced; // any function
	struct chooser chooser;
	struct recorder *recorder;
	struct map told; // the modules whose skipped functions are in the journal, by path
};

struct planned {
	struct plan plan;
	uint64_t bias, low, inode;
};

// The modules of one process that are to be patched together.
struct batch {
	VEC(struct planned *) modules;
	struct wanted_exits *wanted;
	bool is_running; // its threads have run already
};

void batch_fini(struct batch *batch);

// Plans the modules that the process has mapped, unless the batch or the directory has them. That
// takes the most time, and needs no thread held. `directory` may be NULL.
void patcher_plan(struct patcher *patcher, struct process *process,
		  const struct directory *directory, struct batch *batch);

// Makes the arena, and says where the process has it.
struct link *patcher_link(struct patient *patient, struct link_request request, uint64_t *arena,
			  struct error *err);

// Patches what is new in the process, and forgets what it has unloaded. `old_code` has a start and
// an end for each stretch of an earlier psamp's trampolines that a thread may still come out of.
void patcher_update(struct patcher *patcher, struct patient *patient, struct link *link,
		    uint64_t arena, struct batch *batch, const struct addresses *old_code);
