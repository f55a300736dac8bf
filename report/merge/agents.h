// rocprofv3's agents: the CPUs and GPUs that its process could use. It numbers them without gaps,
// so where a container or Slurm hides a GPU, "Agent 4" need not be the driver's node 4.
#pragma once

#include "core/profile.h"
#include "core/reader.h"

struct agent {
	int64_t node;	 // the driver's
	int64_t logical; // what rocprofv3 calls it
	bool is_gpu;
	const char *name, *architecture; // borrowed
};

struct agents {
	VEC(struct agent) all;
	bool has_met_node, has_met_either; // of the numbers that agents_numbered() was given
};

// False if there are too many.
bool agents_add(struct agents *agents, struct agent agent);
// Reads agent_info.csv, and keeps its names in `strings`.
bool agents_read_csv(struct agents *agents, struct strings *strings, struct byte_source source,
		     const char *name, struct error *err);

// The GPU that a CSV file calls "Agent N", or NULL. With `--agent-index absolute` that is its node,
// and the file does not say so.
const struct agent *agents_numbered(struct agents *agents, int64_t number);
// The one that it calls "GPU N", or NULL.
const struct agent *agents_nth_gpu(const struct agents *agents, int64_t number);
// Its row, with no key or host.
struct gpu_row agents_gpu_row(const struct agents *agents, const struct agent *gpu);
