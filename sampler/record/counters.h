// counters.csv: what the kernel counts for each process and CPU, and each GPU's sensors.
#pragma once

#include "gpu/devices.h"
#include "sampler/proc/cgroup.h"
#include "sampler/record/recorder.h"

struct cpu_counter {
	int number;
	bool has_frequency;
	uint64_t busy, total; // in the kernel's ticks, at the last reading
};

// All zeros is one that has not begun.
struct counters {
	bool begun;
	int64_t next_ns, next_limits_ns;
	struct cpu_quota quota; // as last read
	int64_t throttled_ns;	// since the first reading
	VEC(struct cpu_counter) cpus;
	VEC(const struct gpu_device *) gpus;
};

// Whether the list that --cpus or --gpus was given can be read. NULL is the default.
bool counters_check_list(const char *list, bool of_gpus, struct error *err);
// Adds a row for each counter, if that is due.
void counters_sample(struct counters *counters, struct targets *targets, struct recorder *recorder);
void counters_fini(struct counters *counters);
