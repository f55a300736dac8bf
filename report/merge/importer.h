// What the readers of rocprof's formats share: from its events to the rows of a trace.
#pragma once

#include "report/merge/rocprof.h"
#include "report/store/csv_scan.h"

enum event_kind {
	EVENT_KERNEL,
	EVENT_COPY,
	EVENT_RANGE,
};

struct gpu_id {
	int64_t node, index; // one of them is known, or neither
};

// What is not known is UNKNOWN, as event_new() leaves it.
struct event {
	enum event_kind kind;
	const char *name; // of a copy, whatever words give its direction
	const char *domain;
	int64_t pid, tid, queue, bytes;
	struct gpu_id gpu, source_gpu;
	int64_t submit_ns, start_ns, end_ns;
	int64_t grid[3], workgroup[3];
};

struct importer {
	struct profile *profile;
	void (*demangle)(struct text *out, const char *name);
	struct map processes, threads, gpus, kernel_names;
	int64_t start_ns, end_ns;
	size_t events;
	int64_t roundness; // the largest power of ten that divides every time
};

struct event event_new(enum event_kind kind);
// One without a start and an end is counted as left out.
void importer_add(struct importer *importer, const struct event *event);
// "hip", "hsa" or "roctx" from rocprof's many words for them, or NULL.
const char *domain_named(const char *words);
// Whether that is the name of an operation that moves or fills memory, and not of a kernel.
bool is_copy_name(const char *name);

bool rocprof_read_csv(struct importer *importer, struct csv_scan *scan, struct error *err);
bool rocprof_read_json(struct importer *importer, struct reader *reader, const char *name,
		       struct error *err);
