// Puts what rocprof recorded onto the processes, threads and clock of the recordings.
#include "report/merge/merge.h"
#include "report/merge/state.h"

static bool overlaps(const struct merge *merge, const struct host_row *host, struct span span)
{
	return span.start_ns != UNKNOWN &&
	       time_moved(span.start_ns, -host->boottime_at_zero_ns) <= merge->end_ns &&
	       time_moved(span.end_ns, -host->boottime_at_zero_ns) >= merge->start_ns;
}

// Only a database says where it was written, and a container has a name of its own. The best host
// has the trace's times, then its name, and then most of its threads.
// Version 3 has no threads in some files, but starts each name with the pid.
static const struct host_row *choose_host(const struct merge *merge, const struct profile *trace,
					  struct span span, const char *name)
{
	const struct profile *profile = merge->profile;
	scoped(map_fini) struct map ids = { 0 };
	table_each(thread_row, thread, &trace->tables[TABLE_THREADS])
		map_put(&ids, (uint64_t)thread->tid, 0, 1);
	map_put(&ids, strtoull(name, NULL, 10), 0, 1);
	scoped_free uint64_t *scores =
		must_calloc(profile->tables[TABLE_HOSTS].len + 1, sizeof(*scores));
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS])
		scores[profile_process(profile, thread->process)->host] +=
			map_get(&ids, (uint64_t)thread->tid, 0);
	const struct host_row *best = NULL,
			      *named = profile_row(trace, TABLE_HOSTS,
						   trace->tables[TABLE_HOSTS].len > 0);
	table_each(host_row, host, &profile->tables[TABLE_HOSTS]) {
		bool has_name = named && same_string(named->name, host->name);
		if (named && !has_name && !merge->recordings)
			continue;
		scores[host->host] +=
			(uint64_t)overlaps(merge, host, span) << 41 | (uint64_t)has_name << 40;
		best = !best || scores[host->host] > scores[best->host] ? host : best;
	}
	return best;
}

// With no recording, each host's first trace starts the timeline.
static const struct host_row *find_host(struct merge *merge, const struct profile *trace,
					struct span span, const char *name)
{
	struct profile *profile = merge->profile;
	const struct table *hosts = &profile->tables[TABLE_HOSTS];
	if (!hosts->len)
		profile_set_meta(profile, "command", name);
	const struct host_row *best = choose_host(merge, trace, span, name);
	int64_t key = best ? best->host : 0;
	if (!best) {
		struct host_row row = { 0 };
		table_each(host_row, named, &trace->tables[TABLE_HOSTS])
			row = *named;
		row.boottime_at_zero_ns = time_moved(UNKNOWN, 0);
		key = profile_add(profile, TABLE_HOSTS, &row);
		if (key > 1)
			profile_diagnose(
				profile, "rocprof-hosts-not-aligned", 1,
				"rocprof's files have no clock that hosts share, so each host starts at 0; merge them with a recording of each host to align them");
	}
	struct host_row *host = profile_row(profile, TABLE_HOSTS, key);
	if (!merge->recordings && host->boottime_at_zero_ns < 0)
		host->boottime_at_zero_ns = time_moved(span.start_ns, 0);
	return host;
}

// A database holds all of its process. In containers, each run may have the same pid.
static bool is_of_another_run(const struct merge *merge, const struct input *input,
			      const struct process_row *known, struct span span)
{
	return input->profile->tables[TABLE_HOSTS].len && span.start_ns != UNKNOWN &&
	       (size_t)known->process > merge->recorded_processes &&
	       (time_moved(span.start_ns, input->offset_ns) > known->end_ns ||
		time_moved(span.end_ns, input->offset_ns) < known->start_ns);
}

static void match_tasks(struct merge *merge, struct input *input, int64_t host, struct span span)
{
	enum {
		PROCESS,
		THREAD
	};
	struct profile *profile = merge->profile;
	int64_t *processes = input->keys[TABLE_PROCESSES], *threads = input->keys[TABLE_THREADS];
	scoped(map_fini) struct map known = { 0 };
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS]) {
		const struct process_row *process = profile_process(profile, thread->process);
		int64_t own_tid = thread->namespace_tid > 0 ? thread->namespace_tid : thread->tid;
		if (process->host != host || is_of_another_run(merge, input, process, span))
			continue;
		map_put(&known, THREAD, (uint64_t)own_tid, (uint64_t)thread->thread);
		map_put(&known, PROCESS,
			(uint64_t)(thread->tid == process->pid ? own_tid : process->pid),
			(uint64_t)process->process);
	}
	table_each(thread_row, thread, &input->profile->tables[TABLE_THREADS]) {
		threads[thread->thread] = (int64_t)map_get(&known, THREAD, (uint64_t)thread->tid);
		if (threads[thread->thread])
			processes[thread->process] =
				profile_thread(profile, threads[thread->thread])->process;
	}
	// Some events name only their thread. If the others name just one process, it is theirs.
	const struct table *given = &input->profile->tables[TABLE_PROCESSES];
	int64_t unnamed = 0;
	table_each(process_row, process, given) {
		if (process->pid == UNKNOWN && given->len == 2) {
			unnamed = process->process;
			continue;
		}
		struct process_row row = *process;
		row.host = host;
		row_move(&table_schemas[TABLE_PROCESSES], &row, input->offset_ns);
		int64_t *key = &processes[process->process];
		*key = *key ?: (int64_t)map_get(&known, PROCESS, (uint64_t)process->pid) ?: profile_add(profile, TABLE_PROCESSES, &row);
	}
	if (unnamed && !processes[unnamed])
		processes[unnamed] = processes[3 - unnamed];
	table_each(thread_row, thread, &input->profile->tables[TABLE_THREADS]) {
		union any_row row = input_translate(input, TABLE_THREADS, thread);
		threads[thread->thread] =
			threads[thread->thread] ?: profile_add(profile, TABLE_THREADS, &row);
	}
}

// Version 1 writes each kernel to two files. Its host, and its times since boot to the nanosecond,
// tell an event.
static bool is_new(struct merge *merge, int64_t host, enum table_id id, struct span times)
{
	uint64_t start = (uint64_t)times.start_ns * TABLE_COUNT + id,
		 end = (uint64_t)times.end_ns ^ (uint64_t)host << 48;
	uint64_t first = map_get(&merge->events, start, end);
	if (first && first < merge->traces)
		return false;
	map_put(&merge->events, start, end, merge->traces);
	return true;
}

static bool add_if_new(struct merge *merge, const struct input *input, int64_t host,
		       enum table_id id, const void *row, struct span times)
{
	if (!is_new(merge, host, id, times))
		return false;
	union any_row copy = input_translate(input, id, row);
	profile_add(merge->profile, id, &copy);
	return true;
}

static int64_t counter_hash(struct merge *merge, const char *counter, int64_t process,
			    int64_t value)
{
	const int64_t parts[] = { (intptr_t)strings_intern(&merge->profile->strings, counter),
				  process, value };
	return (int64_t)hash_bytes(parts, sizeof(parts));
}

// What stands for a counter's times. One that has none is told by its place, process and value.
static struct span counter_identity(struct merge *merge, const struct input *input,
				    const struct gpu_counter_row *row, size_t place)
{
	if (row->start_ns != UNKNOWN)
		return (struct span){ row->start_ns, counter_hash(merge, row->counter, 0, 0) };
	return (struct span){
		(int64_t)place, counter_hash(merge, row->counter,
					     input->keys[TABLE_PROCESSES][row->process], row->value)
	};
}

// A counter's end is not a time.
static void remember(struct merge *merge, enum table_id id, int64_t process, struct span times)
{
	const struct process_row *owner = profile_process(merge->profile, process);
	const struct host_row *host =
		owner ? profile_row(merge->profile, TABLE_HOSTS, owner->host) : NULL;
	if (!host || times.start_ns == UNKNOWN)
		return;
	times.start_ns = time_moved(times.start_ns, host->boottime_at_zero_ns);
	if (id != TABLE_GPU_COUNTERS)
		times.end_ns = time_moved(times.end_ns, host->boottime_at_zero_ns);
	is_new(merge, host->host, id, times);
}

// An earlier merge may have taken in the same files.
static void remember_recorded(struct merge *merge)
{
	const struct table *tables = merge->profile->tables;
	merge->traces++;
	table_scan_each(gpu_kernel_row, row, &tables[TABLE_GPU_KERNELS])
		remember(merge, TABLE_GPU_KERNELS, row->process,
			 (struct span){ row->start_ns, row->end_ns });
	table_scan_each(gpu_copy_row, row, &tables[TABLE_GPU_COPIES])
		remember(merge, TABLE_GPU_COPIES, row->process,
			 (struct span){ row->start_ns, row->end_ns });
	table_scan_each(range_row, row, &tables[TABLE_RANGES])
		remember(merge, TABLE_RANGES, row->process,
			 (struct span){ row->start_ns, row->end_ns });
	table_scan_each(gpu_counter_row, row, &tables[TABLE_GPU_COUNTERS])
		remember(merge, TABLE_GPU_COUNTERS, row->process,
			 (struct span){ row->start_ns, counter_hash(merge, row->counter, 0, 0) });
}

// Returns how many an earlier trace has too.
static int64_t add_events(struct merge *merge, const struct input *input, int64_t host)
{
	const struct table *tables = input->profile->tables;
	int64_t repeated = 0;
	table_scan_each(gpu_kernel_row, row, &tables[TABLE_GPU_KERNELS])
		repeated += !add_if_new(merge, input, host, TABLE_GPU_KERNELS, row,
					(struct span){ row->start_ns, row->end_ns });
	table_scan_each(gpu_copy_row, row, &tables[TABLE_GPU_COPIES])
		repeated += !add_if_new(merge, input, host, TABLE_GPU_COPIES, row,
					(struct span){ row->start_ns, row->end_ns });
	table_scan_each(range_row, row, &tables[TABLE_RANGES])
		repeated += !add_if_new(merge, input, host, TABLE_RANGES, row,
					(struct span){ row->start_ns, row->end_ns });
	size_t place = 0;
	table_scan_each(gpu_counter_row, row, &tables[TABLE_GPU_COUNTERS])
		repeated += !add_if_new(merge, input, host, TABLE_GPU_COUNTERS, row,
					counter_identity(merge, input, row, place++));
	return repeated;
}

void merge_add_trace(struct merge *merge, const struct profile *trace, const char *name)
{
	struct profile *profile = merge->profile;
	struct span span = { profile_meta_integer(trace, "start_ns"),
			     profile_meta_integer(trace, "end_ns") };
	bool is_timed = span.start_ns != UNKNOWN;
	const struct host_row *host = find_host(merge, trace, span, name);
	scoped(input_fini) struct input input;
	input_init(&input, trace);
	input.offset_ns = -host->boottime_at_zero_ns;
	// Among themselves, rocprof's files need not overlap: copies may end before kernels start.
	if (merge->recordings && is_timed && !overlaps(merge, host, span)) {
		scoped_free char *message = must_format(
			"the times in %s do not overlap the recording's, so it is of another run or host; it is placed after the recording's end",
			name);
		profile_diagnose(profile, "times-do-not-overlap", 1, message);
		// An earlier pass must not land within the recording, or before it.
		if (!merge->stray_offset_ns ||
		    time_moved(span.start_ns, merge->stray_offset_ns) < merge->stray_start_ns) {
			merge->stray_start_ns = merge->end_ns;
			merge->stray_offset_ns = time_moved(merge->end_ns, -span.start_ns);
		}
		input.offset_ns = merge->stray_offset_ns;
	}
	if (merge->has_merged_input && !merge->traces)
		remember_recorded(merge);
	size_t known = profile->tables[TABLE_PROCESSES].len;
	match_tasks(merge, &input, host->host, span);
	if (!merge->recordings && known && profile->tables[TABLE_PROCESSES].len > known &&
	    is_timed && !overlaps(merge, host, span))
		profile_diagnose(
			profile, "rocprof-separate-runs", 1,
			"rocprof's files are of processes that ran one after another, so the time between them says nothing of the GPU's use; merge one run for that");
	merge_copy_gpus(merge, &input, host->host);
	merge->traces++;
	int64_t repeated = add_events(merge, &input, host->host);
	scoped_free char *message =
		must_format("%s has events that an earlier file has too; they count once", name);
	if (repeated)
		profile_diagnose(profile, "rocprof-event-left-out", repeated, message);
	table_each(diagnostic_row, row, &trace->tables[TABLE_DIAGNOSTICS])
		profile_diagnose(profile, row->code, row->count, row->message);
	if (is_timed)
		merge_cover(merge, time_moved(span.start_ns, input.offset_ns),
			    time_moved(span.end_ns, input.offset_ns));
}
