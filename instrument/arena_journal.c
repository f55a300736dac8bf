#include "instrument/arena_journal.h"

#include <sys/stat.h>

#include "core/calls.h"
#include "core/io.h"
#include "core/replay.h"
#include "instrument/arena.h"
#include "instrument/ticks.h"

struct reading {
	struct arena_reader reader;
	struct arena_label label;
	struct profile *profile;
	struct map keys; // of processes and threads, by pid and tid
	int64_t process, end_ns;
};

static size_t read_file(void *fd, uint64_t offset, void *buffer, size_t size)
{
	return read_at(*(int *)fd, buffer, size, offset);
}

static int64_t process_key(struct reading *reading, uint32_t pid)
{
	if (!map_get(&reading->keys, pid, 0)) {
		struct process_row row;
		row_clear(&table_schemas[TABLE_PROCESSES], &row);
		row.pid = pid;
		row.name = row.command = reading->label.name;
		row.role = "target";
		row.forked = pid != reading->label.pid;
		row.start_ns = 0;
		map_put(&reading->keys, pid, 0,
			(uint64_t)profile_add(reading->profile, TABLE_PROCESSES, &row));
	}
	return (int64_t)map_get(&reading->keys, pid, 0);
}

static int64_t thread_key(struct reading *reading, uint32_t pid, uint32_t tid)
{
	if (!map_get(&reading->keys, pid, tid + 1ULL)) {
		struct thread_row row;
		row_clear(&table_schemas[TABLE_THREADS], &row);
		row.process = process_key(reading, pid);
		row.tid = tid;
		row.name = reading->label.name;
		row.start_ns = 0;
		map_put(&reading->keys, pid, tid + 1ULL,
			(uint64_t)profile_add(reading->profile, TABLE_THREADS, &row));
	}
	return (int64_t)map_get(&reading->keys, pid, tid + 1ULL);
}

static int64_t time_of(const struct reading *reading, uint64_t ticks)
{
	const struct arena_label *label = &reading->label;
	return units_to_ns(ticks - MIN(ticks, label->start_ticks), label->ticks_per_second);
}

static void add_slices(struct reading *reading)
{
	uint64_t count = arena_field(&reading->reader, slice_count);
	for (uint64_t i = 0; i < MIN(count, MAX_SLICES); i++) {
		struct slice slice;
		if (!arena_slice(&reading->reader, i, &slice))
			continue;
		struct range_row row = {
			.process = process_key(reading, slice.pid),
			.thread = thread_key(reading, slice.pid, slice.tid),
			.domain = "function",
			.name = arena_name(&reading->reader, slice.function_plus_one - 1).name,
			.start_ns = time_of(reading, slice.start),
			.end_ns = time_of(reading, slice.start + slice.ticks),
			.bytes = UNKNOWN,
		};
		reading->end_ns = MAX(reading->end_ns, row.end_ns);
		profile_add(reading->profile, TABLE_RANGES, &row);
	}
	if (count <= FREE_SLICES)
		return;
	scoped_text message = { 0 };
	write_thinned_message(&message, count, reading->label.ticks_per_second);
	profile_diagnose(reading->profile, TRACE_THINNED, 1, message.at);
}

static void add_call(struct call_row *row, void *context)
{
	struct reading *reading = context;
	row->process = reading->process;
	reading->end_ns = MAX(reading->end_ns, row->max_ns);
	profile_add(reading->profile, TABLE_CALLS, row);
}

static void add_totals(struct reading *reading)
{
	arena_read_owners(&reading->reader);
	vec_each(owner, &reading->reader.owners)
		if (owner_pid(*owner))
			process_key(reading, owner_pid(*owner));
	for (size_t key = 1; key <= reading->profile->tables[TABLE_PROCESSES].len; key++) {
		uint32_t pid = (uint32_t)profile_process(reading->profile, (int64_t)key)->pid;
		reading->process = (int64_t)key;
		thread_key(reading, pid, pid);
		arena_total(&reading->reader, pid, key == 1, reading->label.ticks_per_second,
			    (struct call_visitor){ add_call, reading });
	}
	profile_settle_calls(reading->profile);
}

static void describe(struct reading *reading)
{
	struct profile *profile = reading->profile;
	profile_set_meta_integer(profile, "format_version", FORMAT_VERSION);
	profile_set_meta(profile, "psamp_version", PSAMP_VERSION);
	profile_set_meta(profile, "mode", "rewrite");
	profile_set_meta(profile, "command", reading->label.name);
	profile_set_start_utc(profile, reading->label.start_utc_ns);
	profile_set_meta_integer(profile, "duration_ns", reading->end_ns);
	profile_set_meta_integer(profile, "last_look_ns", reading->end_ns);
	profile_set_meta_integer(profile, "rate_hz", 0);
	profile_set_meta(profile, "verdict", "unknown");
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES])
		process->end_ns = reading->end_ns;
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS])
		thread->end_ns = reading->end_ns;
	profile_diagnose(
		profile, "calls-only", 1,
		"the program ran without psamp, so there are calls but no samples and no verdict");
	if (arena_field(&reading->reader, was_full))
		profile_diagnose(profile, TRACE_FULL, 1, TRACE_FULL_MESSAGE);
}

struct profile *arena_journal_read(int fd)
{
	struct reading reading = { .reader.memory = { read_file, &fd } };
	if (!arena_read(&reading.reader, 0, &reading.label, sizeof(reading.label)) ||
	    memcmp(reading.label.magic, ARENA_MAGIC, sizeof(ARENA_MAGIC)) != 0)
		return NULL;
	reading.label.name[sizeof(reading.label.name) - 1] = '\0';
	reading.profile = profile_new();
	process_key(&reading, reading.label.pid);
	add_slices(&reading);
	add_totals(&reading);
	describe(&reading);
	struct stat st;
	if (fstat(fd, &st) < 0 || st.st_size < chunk_offset(JOURNAL_CHUNKS))
		profile_diagnose(reading.profile, DAMAGED_JOURNAL, 1,
				 "the journal has been cut short, so calls may be missing");
	arena_reader_fini(&reading.reader);
	map_fini(&reading.keys);
	return reading.profile;
}
