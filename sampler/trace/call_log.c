#include "sampler/trace/call_log.h"

#include <errno.h>
#include <signal.h>

#include "sampler/proc/procfs.h"
#include "sampler/trace/api_log.h"

// The tree mostly learns of a fork or a thread at its next tick, and within this time at worst.
#define PATIENCE_NS (300 * MILLISECOND)
#define FIRST_TOTALS_NS SECOND

enum {
	MAX_OPEN_SLICES = 256 // of one thread
};

struct caller {
	struct call_log *log;
	uint32_t pid; // in its own namespace
	bool is_first, has_ended, is_closed;
	bool is_foreign; // of a later namespace, so that others may have its pid at any time
	struct process *process; // NULL if psamp has not met it
	int64_t key;		 // 0 until it is known which process it is
	int64_t found_ns, next_totals_ns;
	struct map threads;   // their keys, by their own ids
	struct map strangers; // when each thread that psamp has not met first had a call
};

uint64_t *process_link_id(const struct process *process)
{
	static const struct part part = { .size = sizeof(uint64_t) };
	return process_part(process, &part);
}

static struct caller *caller_of(struct call_log *log, uint32_t pid)
{
	struct caller *caller = map_get_pointer(&log->by_pid, pid, 0);
	if (caller)
		return caller;
	caller = must_malloc(sizeof(*caller));
	*caller = (struct caller){ log, pid, .found_ns = now_ns(),
				   .next_totals_ns = now_ns() + FIRST_TOTALS_NS };
	map_put_pointer(&log->by_pid, pid, 0, caller);
	vec_push(&log->callers, caller);
	return caller;
}

static void bind_caller(struct caller *caller, struct process *process)
{
	caller->process = process;
	caller->is_foreign = process->in_pid_namespace && !caller->log->in_pid_namespace;
	caller->key = recorder_process_key(caller->log->books->recorder, process);
	*process_link_id(process) = caller->log->link->id;
}

void call_log_init(struct call_log *log, struct call_books *books, struct link *link,
		   struct process *process)
{
	*log = (struct call_log){ books, link, .in_pid_namespace = process->in_pid_namespace };
	format_array(log->name, "%s", process->stat.name);
	struct caller *first = caller_of(log, (uint32_t)process_own_pid(process));
	first->is_first = true;
	bind_caller(first, process);
}

static void caller_free(struct caller *caller)
{
	map_remove(&caller->log->by_pid, caller->pid, 0);
	map_fini(&caller->threads);
	map_fini(&caller->strangers);
	free(caller);
}

void call_log_fini(struct call_log *log)
{
	vec_each(caller, &log->callers)
		caller_free(*caller);
	vec_fini(&log->callers);
	map_fini(&log->by_pid);
	vec_fini(&log->waiting);
	vec_fini(&log->waiting_calls);
}

static void find_callers(struct call_log *log)
{
	struct arena_reader *reader = &log->link->reader;
	uint32_t taken = arena_field(reader, next_chunk);
	if (taken == log->chunks_seen && !log->has_unsettled_chunks)
		return;
	// A chunk gets its owner a moment after it is counted.
	log->has_unsettled_chunks = taken != log->chunks_seen;
	log->chunks_seen = taken;
	arena_read_owners(reader);
	vec_each(owner, &reader->owners)
		if (owner_pid(*owner))
			caller_of(log, owner_pid(*owner));
}

bool call_log_has(struct call_log *log, uint32_t pid)
{
	find_callers(log);
	return map_get(&log->by_pid, pid, 0);
}

// A process that has the pid but has run another program has no part in this arena.
static struct process *find_fork(const struct caller *caller)
{
	vec_each(process, &caller->log->books->targets->processes)
		if (!(*process)->is_bystander && !*process_link_id(*process) &&
		    ((*process)->stat.has_not_execed || !procfs_features()->full_stat) &&
		    (uint32_t)process_own_pid(*process) == caller->pid)
			return *process;
	return NULL;
}

static bool is_left_out(const struct caller *caller)
{
	return !caller->is_first && caller->log->books->targets->config->no_children;
}

static void follow_caller(struct caller *caller, bool is_last)
{
	struct call_log *log = caller->log;
	struct process *process = caller->key ? NULL : find_fork(caller);
	if (process)
		bind_caller(caller, process);
	// Until psamp has met it, its pid may be that of another namespace.
	bool is_overdue = now_ns() - caller->found_ns > PATIENCE_NS;
	caller->has_ended = is_last || (caller->process ? caller->process->ended
							: is_overdue && !log->in_pid_namespace &&
								  kill((int)caller->pid, 0) < 0 &&
								  errno == ESRCH);
	if (!caller->key && !is_left_out(caller) && (is_last || is_overdue))
		caller->key = recorder_add_unseen_process(log->books->recorder, (int)caller->pid,
							  log->name);
}

// 0 while psamp may yet meet the thread.
static int64_t thread_key(struct caller *caller, uint32_t tid)
{
	struct recorder *recorder = caller->log->books->recorder;
	int64_t key = (int64_t)map_get(&caller->threads, tid, 0);
	if (key || !caller->key)
		return key;
	for (size_t i = 0; caller->process && i < caller->process->threads.len && !key; i++)
		if (caller->process->threads.at[i]->seen.own_tid == (int)tid)
			key = recorder_thread_key(recorder, caller->process->threads.at[i]);
	int64_t now = caller->log->books->targets->current.ns;
	if (!key && !map_get(&caller->strangers, tid, 0))
		map_put(&caller->strangers, tid, 0, (uint64_t)now);
	if (!key && (!caller->process || caller->has_ended ||
		     now - (int64_t)map_get(&caller->strangers, tid, 0) > PATIENCE_NS))
		key = recorder_add_unseen_thread(recorder, caller->key, (int)tid);
	if (key) {
		map_put(&caller->threads, tid, 0, (uint64_t)key);
		map_remove(&caller->strangers, tid, 0);
	}
	return key;
}

static struct range_row range_of(struct caller *caller, uint32_t function, uint64_t start,
				 uint64_t ticks)
{
	struct call_books *books = caller->log->books;
	if (start + ticks > vec_last(&books->clock).ticks)
		tick_clock_read(&books->clock);
	return (struct range_row){
		.domain = "function",
		.name = arena_name(&caller->log->link->reader, function).name,
		.start_ns = MAX(tick_clock_ns(&books->clock, start) - books->zero_ns, 0),
		.end_ns = MAX(tick_clock_ns(&books->clock, start + ticks) - books->zero_ns, 0),
		.bytes = UNKNOWN,
	};
}

// The arenas of a recording share one timeline's room, by the rule that each has for its own.
static bool take_timeline_room(struct call_books *books, uint64_t ticks)
{
	if (ticks < least_ticks_of_slice(books->slices)) {
		books->thinned = MAX(books->thinned, books->slices);
		return false;
	}
	books->slices++;
	return true;
}

static void add_range(struct caller *caller, int64_t thread, const struct slice *slice)
{
	struct call_books *books = caller->log->books;
	if (!take_timeline_room(books, slice->ticks))
		return;
	struct range_row row =
		range_of(caller, slice->function_plus_one - 1, slice->start, slice->ticks);
	row.process = caller->key;
	row.thread = thread;
	struct link *link = caller->log->link;
	if (link->api_modules.len)
		row.domain =
			link_domain(link, row.name,
				    arena_name(&link->reader, slice->function_plus_one - 1).module);
	recorder_add_row(books->recorder, TABLE_RANGES, &row);
}

static struct api_call api_call_of(struct caller *caller, const struct api_record *record)
{
	struct api_call call = { *record, .row = range_of(caller, record->function, record->start,
							  record->ticks) };
	call.kernel = api_kernel(caller->log->link, caller->process, record, &call.row);
	return call;
}

// Returns whether that is the last of it.
static bool add_api_call(struct call_log *log, struct api_call call, struct text *room)
{
	const struct sampler_config *config = log->books->targets->config;
	struct caller *caller = map_get_pointer(&log->by_pid, call.record.pid, 0);
	call.row.thread = caller ? thread_key(caller, call.record.tid) : 0;
	if (!call.row.thread)
		return !caller || is_left_out(caller);
	// A rank that polls makes millions of calls a second.
	if (!config_records_at(config, call.row.start_ns) ||
	    (call.record.is_of_mpi && !take_timeline_room(log->books, call.record.ticks)))
		return true;
	call.row.process = caller->key;
	api_describe(&call.row, room, &call.record, call.kernel);
	recorder_add_row(log->books->recorder, TABLE_RANGES, &call.row);
	return true;
}

// The shim's ring has been read since the tick began, so it has told of the launches up to then.
static void take_api_calls(struct call_log *log, bool takes_all)
{
	if (!link_api_ring(log->link))
		return;
	struct call_books *books = log->books;
	scoped_text room = { 0 };
	size_t kept = 0;
	vec_each(call, &log->waiting_calls)
		if (!add_api_call(log, *call, &room))
			log->waiting_calls.at[kept++] = *call;
	log->waiting_calls.len = kept;
	uint64_t ago = (uint64_t)((double)(now_ns() - books->targets->current.ns) *
				  (double)tick_clock_rate(&books->clock) / SECOND);
	uint64_t until = takes_all ? UINT64_MAX : ticks_now() - ago;
	struct api_record record;
	for (size_t count = 0; count < API_RECORDS && api_next(log->link, until, &record);
	     count++) {
		struct caller *caller = map_get_pointer(&log->by_pid, record.pid, 0);
		if (!caller)
			continue;
		struct api_call call = api_call_of(caller, &record);
		if (!add_api_call(log, call, &room))
			vec_push(&log->waiting_calls, call);
	}
	struct api_ring *ring = link_api_ring(log->link);
	if (books->thinned)
		ring->least_mpi_ticks =
			MAX(ring->least_mpi_ticks, least_ticks_of_slice(books->slices));
}

// Returns whether that is the last of it.
static bool take_slice(struct call_log *log, uint64_t index)
{
	struct slice slice;
	if (!arena_slice(&log->link->reader, index, &slice))
		return false;
	struct caller *caller = map_get_pointer(&log->by_pid, slice.pid, 0);
	int64_t thread = caller ? thread_key(caller, slice.tid) : 0;
	if (thread)
		add_range(caller, thread, &slice);
	return thread || (caller && is_left_out(caller));
}

static void take_slices(struct call_log *log)
{
	uint64_t count = arena_field(&log->link->reader, slice_count);
	if (count > FREE_SLICES)
		log->books->thinned = MAX(log->books->thinned, count);
	for (; log->slices_seen < MIN(count, MAX_SLICES); log->slices_seen++)
		vec_push(&log->waiting, log->slices_seen);
	size_t kept = 0;
	vec_each(index, &log->waiting)
		if (!take_slice(log, *index))
			log->waiting.at[kept++] = *index;
	log->waiting.len = kept;
}

// They are on the timeline up to now, but have no time in calls.csv.
static void take_open_calls(struct caller *caller)
{
	scoped_vec struct thread_calls open = { 0 };
	arena_open_calls(&caller->log->link->reader, caller->pid, MAX_OPEN_SLICES, &open);
	uint64_t now = ticks_now();
	scoped_text room = { 0 };
	vec_each(entry, &open) {
		struct api_record record;
		if (entry->call.start >= now)
			continue;
		if (api_open_record(caller->log->link, entry, &record)) {
			record.ticks = now - record.start;
			add_api_call(caller->log, api_call_of(caller, &record), &room);
		} else if (!entry->call.jump) {
			add_range(
				caller, thread_key(caller, entry->tid),
				&(struct slice){ entry->call.start, now - entry->call.start,
						 .function_plus_one = entry->call.function + 1U });
		}
	}
}

static void add_total(struct call_row *row, void *context)
{
	const struct caller *caller = context;
	row->process = caller->key;
	row->domain = link_domain(caller->log->link, row->function, row->module_name);
	caller->log->books->has_calls = true;
	recorder_add_row(caller->log->books->recorder, TABLE_CALLS, row);
}

// Ever more rarely, so that they take little room in the journal of a long recording.
static void take_totals(struct caller *caller)
{
	struct call_log *log = caller->log;
	tick_clock_read(&log->books->clock);
	uint64_t rate = log->link->arena->label.ticks_per_second =
		tick_clock_rate(&log->books->clock);
	arena_total(&log->link->reader, caller->pid, caller->is_first, rate,
		    (struct call_visitor){ add_total, caller });
	caller->next_totals_ns = now_ns() + (now_ns() - caller->found_ns) / 2;
}

// The first process also has the calls that its forks found no room for, so it is taken last.
bool call_log_drain(struct call_log *log, bool is_last)
{
	log->has_unsettled_chunks |= is_last;
	find_callers(log);
	bool any_has_ended = is_last;
	vec_each(caller, &log->callers) {
		if ((*caller)->has_ended)
			continue;
		follow_caller(*caller, is_last);
		any_has_ended |= (*caller)->has_ended;
	}
	take_slices(log);
	take_api_calls(log, any_has_ended);
	size_t kept = 0;
	bool any_lives = false;
	vec_each(entry, &log->callers) {
		struct caller *caller = *entry;
		bool is_due = caller->is_first || caller->is_foreign ? is_last : caller->has_ended;
		if (caller->key && caller->has_ended && !caller->is_closed)
			take_open_calls(caller);
		if (caller->key && (is_due || now_ns() >= caller->next_totals_ns))
			take_totals(caller);
		any_lives |= caller->process && !caller->has_ended;
		caller->is_closed = caller->has_ended;
		caller->process = caller->has_ended ? NULL : caller->process;
		if (!is_due) {
			log->callers.at[kept++] = caller;
			continue;
		}
		if (!is_last)
			link_free_chunks(log->link, caller->pid);
		caller_free(caller);
	}
	log->callers.len = kept;
	return any_lives;
}

void call_log_total(struct call_log *log)
{
	vec_each(caller, &log->callers)
		if ((*caller)->key)
			take_totals(*caller);
}
