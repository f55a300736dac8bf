// A profile is the zip's tables in memory; docs/zip-format.md says what each column means.
// Every output, the text of `dump` included, is a function of one.
//
// Keys number a table's rows from 1, every key in a row is valid or 0, and a stack's parent comes
// before it. Whatever builds a profile from a file must establish that; the rest relies on it.
#pragma once

#include "core/error.h"
#include "core/foreign.h"
#include "core/map.h"
#include "core/table.h"

#define PSAMP_VERSION "0.2.0"
#define FORMAT_VERSION 1

enum thread_state {
	STATE_UNKNOWN,
	STATE_RUNNING,
	STATE_SLEEPING,
	STATE_UNINTERRUPTIBLE,
	STATE_STOPPED,
	STATE_COUNT,
};

static inline bool state_is_blocked(enum thread_state state)
{
	return state != STATE_RUNNING && state != STATE_UNKNOWN;
}

// What it takes to end a wait.
enum wait_class {
	CLASS_NONE,
	CLASS_LOCK,    // someone holds it
	CLASS_DATA,    // the other end must read or write
	CLASS_EXIT,    // a thread or process must end
	CLASS_WAKE,    // any thread may end it, and an idle one waits like this too
	CLASS_OUTSIDE, // time, or something that psamp does not follow, ends it
	CLASS_IDLE,    // a runtime's own thread, which has nothing to do
	CLASS_COUNT,
};

// From worst to best.
enum unwind_quality {
	UNWIND_NONE,
	UNWIND_TRUNCATED,
	UNWIND_INFERRED,
	UNWIND_COMPLETE,
};

enum frame_kind {
	FRAME_NATIVE,
	FRAME_INLINE,
	FRAME_PYTHON,
	FRAME_JIT,
	FRAME_MARKER,
	FRAME_SHELL,
	FRAME_KERNEL,
	FRAME_JAVA,
	FRAME_KIND_COUNT,
};

enum certainty {
	CERTAINTY_NONE,
	CERTAINTY_LIKELY,
	CERTAINTY_PROVED,
	CERTAINTY_POSSIBLE, // the least sure; journals store these numbers
};

// What a waiting thread is there for, where that is known.
enum wait_role {
	ROLE_UNKNOWN,
	ROLE_HOUSEKEEPING, // a library's own thread, which ends no wait of the program's
	ROLE_WORKER,	   // it waits for work, and ends no wait until it gets some
	ROLE_SERVER,	   // it waits for clients
};

// What a call of a parallel job's rank waits for. Journals store these numbers.
enum rank_operation {
	OPERATION_NONE,
	OPERATION_SEND,
	OPERATION_RECEIVE,
	OPERATION_COLLECTIVE,
	OPERATION_OTHER,   // something of other ranks', such as requests that cannot be read
	OPERATION_FINISH,  // it has left the job, and waits until all have
	OPERATION_OUTSIDE, // the launcher, another job, or ranks that have yet to start
	OPERATION_COUNT,
};

extern const char *const state_words[], *const unwind_words[], *const frame_kind_words[],
								       *const certainty_words[];
extern const char *const class_words[], *const role_words[], *const operation_words[];

// Each row ends in what a table from elsewhere had that psamp does not know; see core/foreign.h.
struct meta_row {
	const char *key, *value;
	const char *foreign;
};

struct host_row {
	int64_t host;
	const char *name, *kernel;
	int64_t boottime_at_zero_ns;
	const char *foreign;
};

struct process_row {
	int64_t process, host, pid, parent, rank;
	const char *command;
	int64_t start_ns, end_ns, exit_status;
	const char *name, *role;
	int64_t last_look_ns; // after a merge; else meta has it
	const char *test, *title;
	int64_t forked, world_size, serial;
	const char *foreign;
};

struct thread_row {
	int64_t thread, process, tid;
	const char *name;
	int64_t start_ns, end_ns, cpu_ns, system_ns, namespace_tid;
	int64_t runqueue_ns, idle, minor_faults, major_faults, serial;
	const char *foreign;
};

struct sample_row {
	int64_t time_ns, duration_ns, cpu_ns, count, thread, state;
	const char *syscall;
	int64_t stack, unwind, idle, fault, rss_bytes;
	const char *foreign;
};

struct stack_row {
	int64_t stack, parent, frame;
	const char *foreign;
};

struct frame_row {
	int64_t frame, kind;
	const char *function, *file;
	int64_t line, module, address;
	const char *foreign;
};

struct module_row {
	int64_t module;
	const char *path, *build_id, *symbols, *interpreter;
	const char *foreign;
};

struct function_row {
	const char *function, *file, *module_name;
	int64_t self_cpu_ns, total_cpu_ns, self_wall_ns, total_wall_ns;
	const char *foreign;
};

struct object_row {
	int64_t object, process;
	const char *kind, *name;
	int64_t address;
	const char *call;
	int64_t operation, peer, tag;
	const char *communicator;
	const char *foreign;
};

struct wait_row {
	int64_t start_ns, end_ns, thread, object, stack;
	int64_t holder_process, holder_thread, holder_stack, certainty, finding;
	const char *description, *wait_channel, *kernel_stack;
	int64_t class, timeout_ns, descriptor;
	const char *direction, *endpoint, *peer_endpoint;
	int64_t role, longest_ns, since_ns;
	const char *foreign;
};

struct finding_row {
	int64_t finding, time_ns;
	const char *kind, *cause;
	int64_t certainty;
	const char *threads, *summary, *advice;
	const char *foreign;
};

struct counter_row {
	int64_t time_ns, host;
	const char *scope;
	int64_t id;
	const char *name;
	int64_t value;
	const char *unit;
	const char *foreign;
};

struct gpu_row {
	int64_t gpu, host, node;
	const char *name, *architecture;
	int64_t index;
	const char *foreign;
};

struct gpu_kernel_row {
	int64_t process, thread, gpu, queue;
	const char *kernel, *status;
	int64_t submit_ns, start_ns, end_ns;
	int64_t grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z;
	int64_t stack; // of its launch, for a sample of them
	const char *foreign;
};

struct gpu_copy_row {
	int64_t process, thread;
	const char *direction;
	int64_t source_gpu, destination_gpu, bytes, start_ns, end_ns, submit_ns;
	const char *name;
	const char *foreign;
};

// One hardware counter of one launch, which is the kernel's row with the same first four values.
struct gpu_counter_row {
	int64_t process, gpu;
	const char *kernel;
	int64_t start_ns; // if it is unknown, the launch has no row
	const char *counter;
	int64_t value; // see real_cell()
	const char *foreign;
};

struct range_row {
	int64_t process, thread;
	const char *domain, *name;
	int64_t start_ns, end_ns, bytes;
	const char *arguments, *result;
	const char *foreign;
};

struct diagnostic_row {
	const char *code;
	int64_t count;
	const char *message;
	const char *foreign;
};

struct task_row {
	int64_t time_ns, process;
	const char *name, *awaits;
	int64_t stack, finding;
	const char *kind, *state, *holder;
	int64_t role, thread, started, leads;
	const char *foreign;
};

struct departure_row {
	int64_t time_ns, process;
	const char *kind;
	int64_t id;
	const char *name;
	int64_t end_ns, failed;
	const char *description;
	int64_t stack;
	const char *foreign;
};

struct local_row {
	int64_t time_ns, thread, depth;
	const char *function, *name, *value;
	const char *foreign;
};

struct gpu_summary_row {
	const char *kernel;
	int64_t count, finished, total_ns, mean_ns, min_ns, max_ns;
	const char *foreign;
};

struct line_row {
	const char *file;
	int64_t line;
	const char *function, *calls_into;
	int64_t cpu_ns, active_wall_ns;
	const char *foreign;
};

struct episode_row {
	int64_t start_ns, end_ns;
	const char *kind;
	int64_t thread, object, stack, holder_thread, holder_stack;
	const char *foreign;
};

struct call_row {
	int64_t process;
	const char *domain, *function, *module_name;
	int64_t count, timed, total_ns, self_ns, min_ns, p50_ns, p99_ns, max_ns, cut, bytes;
	const char *foreign;
};

struct open_call_row {
	int64_t time_ns, thread;
	const char *function, *module_name;
	int64_t elapsed_ns;
	const char *foreign;
};

struct connection_row {
	int64_t time_ns, process;
	const char *endpoint, *peer_endpoint;
	int64_t unsent_bytes;
	const char *foreign;
};

// Journals store these numbers: add at the end only.
enum table_id {
	TABLE_META,
	TABLE_HOSTS,
	TABLE_PROCESSES,
	TABLE_THREADS,
	TABLE_SAMPLES,
	TABLE_STACKS,
	TABLE_FRAMES,
	TABLE_MODULES,
	TABLE_FUNCTIONS,
	TABLE_OBJECTS,
	TABLE_WAITS,
	TABLE_FINDINGS,
	TABLE_COUNTERS,
	TABLE_GPUS,
	TABLE_GPU_KERNELS,
	TABLE_GPU_COPIES,
	TABLE_RANGES,
	TABLE_DIAGNOSTICS,
	TABLE_TASKS,
	TABLE_GPU_SUMMARY,
	TABLE_DEPARTURES,
	TABLE_LOCALS,
	TABLE_LINES,
	TABLE_EPISODES,
	TABLE_CALLS,
	TABLE_OPEN_CALLS,
	TABLE_GPU_COUNTERS,
	TABLE_CONNECTIONS,
	TABLE_COUNT,
};

enum {
	MAX_COLUMNS = 24
};

// Room for a row of any table.
union any_row {
	int64_t cells[MAX_COLUMNS];
	const char *strings[MAX_COLUMNS];
};

extern const struct schema table_schemas[TABLE_COUNT];
extern const char *table_names[TABLE_COUNT + 1]; // ends in NULL

struct profile {
	struct table tables[TABLE_COUNT];
	struct strings strings; // owns the strings of every row
	struct foreign_names foreign_columns[TABLE_COUNT];
	const char *unknown_word; // the first that was read, with its place; or NULL
	const char *own_code;	  // borrowed: the pattern of --own, or NULL. No file holds it.
	struct map origins;	  // what frame_origin() has found out
};

struct profile *profile_new(void);
void profile_free(struct profile *profile);
void profile_drop(struct profile **profile);
#define scoped_profile scoped(profile_drop) struct profile

// Appends a copy of the row and its strings. Returns its key, which a keyed table also stores.
int64_t profile_add(struct profile *profile, enum table_id id, const void *row);

// Replaces the row of a keyed table that has this row's key.
void profile_replace(struct profile *profile, enum table_id id, const void *row);

// Makes the row's strings the profile's own.
void profile_keep_strings(struct profile *profile, enum table_id id, void *row);

// Changes every key of that table in the others: to new_keys[key].
void profile_renumber(struct profile *profile, enum table_id id, const int64_t *new_keys);

// The row with that key, or NULL for key 0.
void *profile_row(const struct profile *profile, enum table_id id, int64_t key);
#define profile_process(p, key) ((struct process_row *)profile_row(p, TABLE_PROCESSES, key))
#define profile_thread(p, key) ((struct thread_row *)profile_row(p, TABLE_THREADS, key))
#define profile_stack(p, key) ((struct stack_row *)profile_row(p, TABLE_STACKS, key))
#define profile_frame(p, key) ((struct frame_row *)profile_row(p, TABLE_FRAMES, key))
#define profile_module(p, key) ((struct module_row *)profile_row(p, TABLE_MODULES, key))
#define profile_object(p, key) ((struct object_row *)profile_row(p, TABLE_OBJECTS, key))
#define profile_finding(p, key) ((struct finding_row *)profile_row(p, TABLE_FINDINGS, key))

// The innermost frame of a stack, or NULL for stack 0.
const struct frame_row *profile_leaf(const struct profile *profile, int64_t stack);

// The path of a frame's module, or NULL.
const char *profile_frame_module(const struct profile *profile, const struct frame_row *frame);

// The name of the row's first key that points outside its table, or is missing but must be there.
const char *profile_dangling_key(const struct profile *profile, enum table_id id, const void *row);

// Whether the promises at the top of this file hold.
bool profile_check(const struct profile *profile, struct error *err);

const char *profile_meta(const struct profile *profile, const char *key);
int64_t profile_meta_integer(const struct profile *profile, const char *key);
void profile_set_meta(struct profile *profile, const char *key, const char *value);

// UNKNOWN gives an empty value.
void profile_set_meta_integer(struct profile *profile, const char *key, int64_t value);
// start_utc, in nanoseconds since 1970, or UNKNOWN.
int64_t profile_start_utc_ns(const struct profile *profile);
void profile_set_start_utc(struct profile *profile, int64_t utc_ns);
void format_utc(struct text *out, int64_t utc_ns);

struct span {
	int64_t start_ns, end_ns;
};

// The time that its rows cover: all of the recording, unless it has been cut.
struct span profile_span(const struct profile *profile);

// Adds to the count of the diagnostic with this code and message.
void profile_diagnose(struct profile *profile, const char *code, int64_t count,
		      const char *message);

// Adds a finding that held at the last look.
void profile_add_last_finding(struct profile *profile, struct finding_row row);

// Reads the next thread key from a finding's list, or returns NULL at its end.
const struct thread_row *profile_next_thread(const struct profile *profile, const char **list);

// The `direction` of a copy's row.
const char *copy_direction(bool is_from_gpu, bool is_to_gpu);

// A sum for times from a file, which must not overflow however wild they are.
static inline int64_t sum_ns(int64_t total_ns, int64_t more_ns)
{
	return more_ns <= 0 ? total_ns : time_after(MAX(total_ns, 0), more_ns);
}
