// What the readers of rocprof's formats share: from its events to the rows of a trace.
#pragma once

#include "report/merge/agents.h"
#include "report/merge/rocprof.h"
#include "report/store/csv_scan.h"

#define SQLITE_MAGIC "SQLite format 3"

enum event_kind {
	EVENT_KERNEL,
	EVENT_COPY,
	EVENT_RANGE,
	EVENT_CALL, // a range that other events may refer to
};

struct gpu_id {
	// One of them is known, or none.
	int64_t node, index;
	const struct agent *agent;
};

// What is not known is UNKNOWN, as event_new() leaves it.
struct event {
	enum event_kind kind;
	const char *name; // of a copy, whatever words give its direction
	const char *domain, *arguments;
	int64_t correlation; // a call shares it with what it caused
	int64_t pid, tid, queue, bytes;
	struct gpu_id gpu, source_gpu;
	int64_t submit_ns, start_ns, end_ns;
	int64_t grid[3], workgroup[3];
};

struct known_call {
	int64_t pid, tid, start_ns;
	const char *name;
};

struct importer {
	struct profile *profile;
	demangler *demangle;
	struct agents agents;
	bool is_one_process; // so an event that names none is of the only one that is known
	struct map processes, threads, gpus, kernel_names;
	VEC(struct known_call) calls;
	struct map call_numbers;    // by correlation
	struct map dispatch_starts; // of kernel_trace.csv, by Dispatch_Id and thread
	int64_t start_ns, end_ns;
	size_t events;
	int64_t roundness; // the largest power of ten that divides every time of this file
};

void importer_init(struct importer *importer, demangler *demangle);
void importer_fini(struct importer *importer);
// Adds a CSV or JSON file.
bool importer_read_text(struct importer *importer, struct byte_source source, const char *name,
			struct error *err);
// Makes `profile` a trace. Fails if there is nothing in it.
bool importer_finish(struct importer *importer, const char *name, struct error *err);

struct event event_new(enum event_kind kind);
// One without a start and an end is counted as left out.
void importer_add(struct importer *importer, const struct event *event);
// Or the freeing of one. The address is 0 if it is not known.
void importer_add_allocation(struct importer *importer, const struct event *event,
			     uint64_t address);
// The launch needs no times. `value` is as real_cell() keeps it.
void importer_add_counter(struct importer *importer, const struct event *launch, const char *name,
			  int64_t value);
void importer_name_process(struct importer *importer, int64_t pid, const char *command);
// "host-to-gpu" and its like, from such words as CopyHostToDevice and MEMORY_COPY_DEVICE_TO_HOST;
// or NULL.
const char *direction_named(const char *words);
// "hip", "hsa" or "roctx" from rocprof's many words for them, or NULL.
const char *domain_named(const char *words);
// Whether that is the name of an operation that moves or fills memory, and not of a kernel.
bool is_copy_name(const char *name);

bool rocprof_read_csv(struct importer *importer, struct csv_scan *scan, struct error *err);
bool rocprof_read_json(struct importer *importer, struct reader *reader, const char *name,
		       struct error *err);
