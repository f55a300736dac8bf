// rocprofv3's database, schema 3. The names of a process's tables end in its UUID, and `rocpd
// merge` puts several such sets into one file. Its views differ between releases; its tables only
// gain columns.
#include <errno.h>
#include <jansson.h>

#include "report/merge/database.h"
#include "report/merge/importer.h"
#include "report/merge/rocpd_arguments.h"

#define MARK_TABLE "rocpd_info_node"

struct rocpd {
	struct database *database;
	const char *suffix;
	struct importer *importer;
	struct map gpus; // by id: the agent's number, from 1
};

// Every query of events starts with these columns, of the table that it calls `it`.
enum {
	PID,
	TID,
	START,
	END,
	CORRELATION,
	OWN
};
#define SELECT_EVENT "SELECT p.pid, t.tid, it.start, it.\"end\", e.stack_id, "
#define JOIN_EVENT                                                                                 \
	" it LEFT JOIN {rocpd_info_process} p ON p.id = it.pid"                                    \
	" LEFT JOIN {rocpd_info_thread} t ON t.id = it.tid"                                        \
	" LEFT JOIN {rocpd_event} e ON e.id = it.event_id"

static struct query ask(struct rocpd *rocpd, const char *sql)
{
	return database_query(rocpd->database, sql, rocpd->suffix);
}

static struct event event_of(struct query *row, enum event_kind kind)
{
	struct event event = event_new(kind);
	event.pid = query_integer(row, PID);
	event.tid = query_integer(row, TID);
	event.start_ns = query_integer(row, START);
	event.end_ns = query_integer(row, END);
	event.correlation = query_integer(row, CORRELATION);
	return event;
}

static const char *kept_text(struct rocpd *rocpd, struct query *row, int column)
{
	return strings_intern(&rocpd->importer->profile->strings, query_text(row, column));
}

static struct gpu_id gpu_of(struct rocpd *rocpd, struct query *row, int column)
{
	size_t number = map_get(&rocpd->gpus, (uint64_t)query_integer(row, column), 0);
	return (struct gpu_id){ UNKNOWN, UNKNOWN,
				number ? vec_item(&rocpd->importer->agents.all, number - 1)
				       : NULL };
}

// The process's environment is there too. It may hold secrets, and is never read.
static void read_setting(struct rocpd *rocpd)
{
	struct importer *importer = rocpd->importer;
	scoped_query host = ask(rocpd, "SELECT hostname, \"release\" FROM {rocpd_info_node}");
	if (query_next(&host) && *query_text(&host, 0))
		profile_add(importer->profile, TABLE_HOSTS,
			    &(struct host_row){ .name = kept_text(rocpd, &host, 0),
						.kernel = kept_text(rocpd, &host, 1) });
	scoped_query process = ask(rocpd, "SELECT pid, command FROM {rocpd_info_process}");
	while (query_next(&process))
		importer_name_process(importer, query_integer(&process, 0),
				      query_text(&process, 1));
	scoped_query agent =
		ask(rocpd, "SELECT id, type, absolute_index, logical_index, product_name, name"
			   " FROM {rocpd_info_agent} WHERE type IN ('CPU', 'GPU')");
	while (query_next(&agent)) {
		bool is_gpu = same_string(query_text(&agent, 1), "GPU");
		if (agents_add(&importer->agents,
			       (struct agent){ query_integer(&agent, 2), query_integer(&agent, 3),
					       is_gpu, kept_text(rocpd, &agent, 4),
					       kept_text(rocpd, &agent, 5) }) &&
		    is_gpu)
			map_put(&rocpd->gpus, (uint64_t)query_integer(&agent, 0), 0,
				importer->agents.all.len);
	}
}

// The text of a ROCTX range or mark is in its event's JSON.
static const char *marker_text(struct rocpd *rocpd, const char *json, const char *otherwise)
{
	json_auto_t *data = json_loads(json, 0, NULL);
	const char *message = json_string_value(json_object_get(data, "message"));
	return message ? strings_intern(&rocpd->importer->profile->strings, message) : otherwise;
}

// A call has a row for each of its arguments.
static void read_calls(struct rocpd *rocpd)
{
	enum {
		ID = OWN,
		NAME,
		CATEGORY,
		DATA,
		ARGUMENT,
		VALUE
	};
	scoped_query row = ask(
		rocpd, SELECT_EVENT
		"it.id, n.string, c.string, e.extdata, a.name, a.value FROM {rocpd_region}" JOIN_EVENT
		" LEFT JOIN {rocpd_string} n ON n.id = it.name_id"
		" LEFT JOIN {rocpd_string} c ON c.id = e.category_id"
		" LEFT JOIN {rocpd_arg} a ON a.event_id = it.event_id"
		" ORDER BY it.id, a.position");
	scoped_text arguments = { 0 };
	for (bool more = query_next(&row); more;) {
		struct event event = event_of(&row, EVENT_CALL);
		event.domain = domain_named(query_text(&row, CATEGORY)) ?: "api";
		event.name = kept_text(rocpd, &row, NAME);
		bool is_marker = same_string(event.domain, "roctx");
		if (is_marker)
			event.name = marker_text(rocpd, query_text(&row, DATA), event.name);
		text_truncate(&arguments, 0);
		int64_t id = query_integer(&row, ID);
		do {
			int64_t bytes = rocpd_write_argument(&arguments, query_text(&row, ARGUMENT),
							     query_text(&row, VALUE));
			event.bytes = MAX(event.bytes, bytes);
		} while ((more = query_next(&row)) && query_integer(&row, ID) == id);
		event.arguments = arguments.len && !is_marker ? arguments.at : NULL;
		importer_add(rocpd->importer, &event);
	}
}

// Whatever has no length is a "sample". A call that is one has lost its name.
static void read_marks(struct rocpd *rocpd)
{
	scoped_query row = ask(
		rocpd,
		"SELECT p.pid, t.tid, it.timestamp, it.timestamp, e.stack_id, c.string, e.extdata"
		" FROM {rocpd_sample} it LEFT JOIN {rocpd_track} k ON k.id = it.track_id"
		" LEFT JOIN {rocpd_info_process} p ON p.id = k.pid"
		" LEFT JOIN {rocpd_info_thread} t ON t.id = k.tid"
		" LEFT JOIN {rocpd_event} e ON e.id = it.event_id"
		" LEFT JOIN {rocpd_string} c ON c.id = e.category_id");
	while (query_next(&row)) {
		struct event event = event_of(&row, EVENT_RANGE);
		event.domain = domain_named(query_text(&row, OWN));
		event.name = marker_text(rocpd, query_text(&row, OWN + 1), "");
		if (event.domain)
			importer_add(rocpd->importer, &event);
	}
}

#define SELECT_KERNEL SELECT_EVENT "s.display_name, s.kernel_name, it.agent_id, "
#define FROM_KERNELS                                                                               \
	" FROM {rocpd_kernel_dispatch}" JOIN_EVENT                                                 \
	" LEFT JOIN {rocpd_info_kernel_symbol} s ON s.id = it.kernel_id"
enum {
	KERNEL_OWN = OWN + 3
};

static struct event kernel_of(struct rocpd *rocpd, struct query *row)
{
	struct event event = event_of(row, EVENT_KERNEL);
	event.name = query_text(row, OWN);
	event.name = *event.name ? event.name : query_text(row, OWN + 1);
	event.gpu = gpu_of(rocpd, row, OWN + 2);
	return event;
}

static void read_kernels(struct rocpd *rocpd)
{
	scoped_query row =
		ask(rocpd, SELECT_KERNEL
		    "it.queue_id, it.grid_size_x, it.grid_size_y, it.grid_size_z,"
		    " it.workgroup_size_x, it.workgroup_size_y, it.workgroup_size_z" FROM_KERNELS);
	while (query_next(&row)) {
		struct event event = kernel_of(rocpd, &row);
		event.queue = query_integer(&row, KERNEL_OWN);
		for (int i = 0; i < 3; i++) {
			event.grid[i] = query_integer(&row, KERNEL_OWN + 1 + i);
			event.workgroup[i] = query_integer(&row, KERNEL_OWN + 4 + i);
		}
		importer_add(rocpd->importer, &event);
	}
}

#define SELECT_COUNTERS(condition)                                                                 \
	SELECT_KERNEL                                                                              \
	"n.name, v.value" FROM_KERNELS                                                             \
	" JOIN (SELECT event_id, pmc_id, sum(value) AS value FROM {rocpd_pmc_event}" condition     \
	" GROUP BY event_id, pmc_id) v ON v.event_id = it.event_id"                                \
	" LEFT JOIN {rocpd_info_pmc} n ON n.id = v.pmc_id"

// A counter has a row for each instance of its hardware block, which AMD's tools add up too. Later
// releases put the samples of streaming counters into the same table.
static void read_counters(struct rocpd *rocpd)
{
	bool has_samples = database_can_query(
		rocpd->database, "SELECT sample_id FROM {rocpd_pmc_event}", rocpd->suffix);
	scoped_query row = ask(rocpd, has_samples ? SELECT_COUNTERS(" WHERE sample_id IS NULL")
						  : SELECT_COUNTERS(""));
	while (query_next(&row)) {
		struct event event = kernel_of(rocpd, &row);
		importer_add_counter(rocpd->importer, &event, query_text(&row, KERNEL_OWN),
				     query_real(&row, KERNEL_OWN + 1));
	}
}

static void read_copies(struct rocpd *rocpd)
{
	scoped_query row = ask(
		rocpd, SELECT_EVENT
		"n.string, it.size, it.src_agent_id, it.dst_agent_id FROM {rocpd_memory_copy}" JOIN_EVENT
		" LEFT JOIN {rocpd_string} n ON n.id = it.name_id");
	while (query_next(&row)) {
		struct event event = event_of(&row, EVENT_COPY);
		event.name = query_text(&row, OWN);
		event.bytes = query_integer(&row, OWN + 1);
		event.source_gpu = gpu_of(rocpd, &row, OWN + 2);
		event.gpu = gpu_of(rocpd, &row, OWN + 3);
		importer_add(rocpd->importer, &event);
	}
}

// They get the names that they have in the CSV files.
static void read_allocations(struct rocpd *rocpd)
{
	scoped_query row = ask(
		rocpd, SELECT_EVENT
		"it.level, it.type, it.size, it.address FROM {rocpd_memory_allocate}" JOIN_EVENT);
	while (query_next(&row)) {
		const char *level = query_text(&row, OWN), *type = query_text(&row, OWN + 1);
		bool is_scratch = same_string(level, "SCRATCH");
		scoped_free char *name =
			must_format("%s%.40s",
				    is_scratch			    ? "SCRATCH_MEMORY_"
				    : same_string(level, "VIRTUAL") ? "MEMORY_ALLOCATION_VMEM_"
								    : "MEMORY_ALLOCATION_",
				    !is_scratch && same_string(type, "ALLOC") ? "ALLOCATE" : type);
		struct event event = event_of(&row, EVENT_RANGE);
		event.name = name;
		event.bytes = query_integer(&row, OWN + 2);
		importer_add_allocation(rocpd->importer, &event,
					(uint64_t)MAX(query_integer(&row, OWN + 3), 0));
	}
}

static bool check_version(struct rocpd *rocpd, struct error *err)
{
	scoped_query row =
		ask(rocpd, "SELECT value FROM {rocpd_metadata} WHERE tag = 'schema_version'");
	const char *version = query_next(&row) ? query_text(&row, 0) : "";
	return !rocpd->database->failed &&
	       (same_string(version, "3") || starts_with(version, "3.") ||
		fail(err, 0,
		     "%s has rocpd's schema \"%.20s\", and psamp reads schema 3; make CSV files of it with `rocpd convert -i FILE -f csv`, or run rocprofv3 with `--output-format csv`",
		     rocpd->database->path, version));
}

// Calls come before the work that refers to them.
static bool read_process(struct database *database, const char *suffix, struct importer *importer,
			 struct error *err)
{
	struct rocpd rocpd = { .database = database, .suffix = suffix, .importer = importer };
	if (!check_version(&rocpd, err))
		return false;
	read_setting(&rocpd);
	read_calls(&rocpd);
	read_marks(&rocpd);
	read_kernels(&rocpd);
	read_counters(&rocpd);
	read_copies(&rocpd);
	read_allocations(&rocpd);
	map_fini(&rocpd.gpus);
	return !database->failed;
}

// Collects the name of that table of each process.
static bool find_marks(struct database *database, struct strings *marks, struct error *err)
{
	const char *why =
		"is a database, but not rocprofv3's; give the PID_results.db that it writes, or its CSV files";
	scoped_query table =
		database_query(database, "SELECT name FROM sqlite_master WHERE type = 'table'", "");
	while (query_next(&table)) {
		const char *name = query_text(&table, 0);
		if (starts_with(name, MARK_TABLE))
			strings_intern(marks, name);
		else if (same_string(name, "rocpd_op") || same_string(name, "rocpd_api"))
			why = "is a database of rpd (rocmProfileData), whose tables are not rocprofv3's; record with rocprofv3";
		else if (same_string(name, "OPS") || same_string(name, "HIP") ||
			 same_string(name, "HSA") || same_string(name, "KERN"))
			why = "is the database of rocprof's version 1; give the .json or .csv file that it wrote beside it";
	}
	if (database->failed || marks->owned.len)
		return !database->failed;
	error_set(err, 0, "%s %s", database->path, why);
	err->errnum = ENOMSG;
	return false;
}

bool rocpd_read(const char *path, const struct trace_visitor *visitor, struct error *err)
{
	scoped(database_close) struct database database;
	scoped(strings_fini) struct strings marks = { 0 };
	if (!database_open(&database, path, err) || !find_marks(&database, &marks, err))
		return false;
	scoped_vec VEC(struct profile *) traces = { 0 };
	bool good = true;
	for (size_t i = 0; good && i < marks.owned.len; i++) {
		scoped(importer_fini) struct importer importer;
		importer_init(&importer, visitor->demangle);
		good = read_process(&database, marks.owned.at[i] + strlen(MARK_TABLE), &importer,
				    err);
		// A launcher's process has nothing, and `rocpd merge` takes it in too.
		if (!good || !importer_finish(&importer, path, err))
			continue;
		vec_push(&traces, importer.profile);
		importer.profile = NULL;
	}
	vec_each(trace, &traces) {
		if (good)
			visitor->trace(*trace, path, visitor->context);
		profile_free(*trace);
	}
	return good && traces.len;
}
