#include "report/producer/follower.h"

#include "core/definitions.h"
#include "core/stack_builder.h"
#include "report/analysis/range_index.h"

#define STEP_BYTES MIB
// A row can be written this much after its time, as when the sampler has yet to meet its thread.
#define LATENESS_NS (300 * MILLISECOND)
// After either of these, stacks go out with the names that they have.
#define NAME_PATIENCE_NS (30 * SECOND)
enum {
	MAX_WAITING_ROWS = 128 * 1024
};

// A row that is drawn as it is.
struct event {
	enum table_id table;
	int64_t due_ns; // it belongs to the first window that reaches this time
	union {
		struct range_row range;
		struct gpu_kernel_row kernel;
		struct gpu_copy_row copy;
		struct finding_row finding;
	} row;
};

struct standing {
	struct sighting_record seen; // its time is that up to which samples have been made of it
	bool is_listed, has_changed;
};

struct follower {
	struct journal_tail tail;
	struct definitions definitions; // never finished, so its stacks remain lists of sites
	int64_t known_ns, until_ns;
	VEC(struct sighting_record) sightings; // for later windows
	VEC(struct standing) standing;	       // by thread
	VEC(int64_t) listed;		       // the threads that have a state
	VEC(struct sample_row) samples;	       // the window's, with the journal's stacks
	VEC(struct event) events;	       // the window's, and later ones
	struct strings strings;		       // theirs
};

struct follower *follower_new(int journal_fd)
{
	struct follower *follower = must_calloc(1, sizeof(*follower));
	follower->tail.fd = journal_fd;
	follower->definitions = definitions_for(profile_new());
	follower->until_ns = -1;
	return follower;
}

void follower_free(struct follower *follower)
{
	profile_free(follower->definitions.profile);
	definitions_fini(&follower->definitions);
	vec_fini(&follower->sightings);
	vec_fini(&follower->standing);
	vec_fini(&follower->listed);
	vec_fini(&follower->samples);
	vec_fini(&follower->events);
	strings_fini(&follower->strings);
	free(follower);
}

const struct profile *follower_profile(const struct follower *follower)
{
	return follower->definitions.profile;
}

// Arguments seldom repeat, so they must not stay in the profile's pool.
static void keep_strings(struct follower *follower, struct event *event)
{
	schema_each(column, &table_schemas[event->table]) if (column->type == COLUMN_TEXT) *
		cell_text(&event->row, column) =
		strings_intern(&follower->strings, *cell_text(&event->row, column));
	if (event->table == TABLE_RANGES)
		event->row.range.domain = strings_intern(&follower->definitions.profile->strings,
							 event->row.range.domain);
}

// A call must not come before those within it, nor GPU work before the call that gave it.
static int64_t due_ns(const struct event *event)
{
	const struct range_row *range = &event->row.range;
	switch (event->table) {
	case TABLE_RANGES:
		return domain_is_gpu_api(range->domain) ? range->start_ns : range->end_ns;
	case TABLE_GPU_KERNELS:
		return MAX(event->row.kernel.end_ns, event->row.kernel.submit_ns);
	case TABLE_GPU_COPIES:
		return event->row.copy.end_ns;
	default:
		return event->row.finding.time_ns;
	}
}

static void add_event(struct follower *follower, enum table_id table, const void *row)
{
	struct event event = { .table = table };
	memcpy(&event.row, row, table_schemas[table].row_size);
	if (table == TABLE_GPU_KERNELS)
		event.row.kernel.stack = 0;
	if (table != TABLE_FINDINGS &&
	    profile_dangling_key(follower->definitions.profile, table, &event.row))
		return;
	keep_strings(follower, &event);
	// A target can claim any time, and must not make rows pile up here.
	event.due_ns =
		MAX(MIN(due_ns(&event), follower->known_ns + 2 * SECOND), follower->until_ns + 1);
	vec_push(&follower->events, event);
}

static void add_sighting(struct follower *follower, struct sighting_record seen)
{
	struct profile *profile = follower->definitions.profile;
	if (seen.thread < 1 || (uint64_t)seen.thread > profile->tables[TABLE_THREADS].len ||
	    !profile_thread(profile, seen.thread)->process ||
	    (uint64_t)seen.stack > follower->definitions.nodes.len)
		return;
	seen.syscall = strings_intern(&profile->strings, seen.syscall);
	vec_push(&follower->sightings, seen);
}

static void take_record(int type, void *row, struct byte_range where, void *context)
{
	struct follower *follower = context;
	switch (type) {
	case RECORD_SIGHTING:
		add_sighting(follower, *(struct sighting_record *)row);
		break;
	case RECORD_CLOCK:
	case RECORD_END:
		follower->known_ns = MAX(follower->known_ns, ((struct clock_record *)row)->time_ns);
		break;
	case TABLE_RANGES:
	case TABLE_GPU_KERNELS:
	case TABLE_GPU_COPIES:
	case TABLE_FINDINGS:
		add_event(follower, (enum table_id)type, row);
		break;
	case TABLE_PROCESSES:
		// These change, and would fill the pool of strings.
		((struct process_row *)row)->title = ((struct process_row *)row)->test = NULL;
		definitions_add(&follower->definitions, type, row);
		break;
	case TABLE_HOSTS:
	case TABLE_THREADS:
	case TABLE_MODULES:
	case TABLE_GPUS:
	case TABLE_STACKS:
	case RECORD_SITE:
	case RECORD_NAME:
		definitions_add(&follower->definitions, type, row);
		break;
	default:
		break;
	}
}

// A node has no other use for its `stack` here, so that says whether all its sites have names.
static bool is_named(struct follower *follower, int64_t stack)
{
	struct definitions *definitions = &follower->definitions;
	for (int64_t at = stack; at && !definitions_node(definitions, at)->stack;) {
		const struct stack_node *node = definitions_node(definitions, at);
		if (!vec_item(&definitions->sites, node->site - 1)->frames.len)
			return false;
		at = node->parent;
	}
	if (stack)
		definitions_node(definitions, stack)->stack = 1;
	return true;
}

struct follower_state follower_read(struct follower *follower)
{
	// Only someone who writes to the file can damage it, and the zip tells of that.
	struct journal_visitor visitor = { take_record, NULL, follower };
	bool is_at_end = journal_read_on(&follower->tail, STEP_BYTES, &visitor);
	int64_t known_ns = follower->known_ns, settled_ns = known_ns - LATENESS_NS;
	if (follower->sightings.len + follower->events.len < MAX_WAITING_ROWS)
		vec_each(seen, &follower->sightings)
			if (seen->time_ns < settled_ns && !is_named(follower, seen->stack))
				settled_ns = MAX(seen->time_ns, known_ns - NAME_PATIENCE_NS);
	return (struct follower_state){ is_at_end, known_ns, settled_ns };
}

static void add_sample(struct follower *follower, struct sighting_record *seen, int64_t end_ns)
{
	if (seen->state != STATE_UNKNOWN && end_ns > seen->time_ns)
		vec_push(&follower->samples,
			 { seen->time_ns, end_ns - seen->time_ns, .thread = seen->thread,
			   .state = seen->state, .syscall = seen->syscall, .stack = seen->stack });
	seen->time_ns = MAX(seen->time_ns, end_ns);
}

static void replace_standing(struct follower *follower, struct sighting_record seen)
{
	vec_extend(&follower->standing, (size_t)seen.thread + 1);
	struct standing *standing = vec_item(&follower->standing, seen.thread);
	add_sample(follower, &standing->seen, seen.time_ns);
	seen.time_ns = standing->seen.time_ns;
	if (seen.state == STATE_UNKNOWN)
		vec_push(&follower->samples, { seen.time_ns, .thread = seen.thread });
	if (!standing->is_listed)
		vec_push(&follower->listed, seen.thread);
	*standing = (struct standing){ seen, .is_listed = true, .has_changed = true };
}

static void make_samples(struct follower *follower, int64_t until_ns, bool with_idle)
{
	size_t kept = 0;
	follower->samples.len = 0;
	vec_each(seen, &follower->sightings) {
		if (seen->time_ns < until_ns)
			replace_standing(follower, *seen);
		else
			follower->sightings.at[kept++] = *seen;
	}
	follower->sightings.len = kept;
	kept = 0;
	vec_each(thread, &follower->listed) {
		struct standing *standing = vec_item(&follower->standing, *thread);
		standing->is_listed = standing->seen.state != STATE_UNKNOWN;
		if (standing->is_listed && (with_idle || standing->has_changed))
			add_sample(follower, &standing->seen, MIN(until_ns, follower->known_ns));
		standing->has_changed = false;
		if (standing->is_listed)
			follower->listed.at[kept++] = *thread;
	}
	follower->listed.len = kept;
}

static void drop_past_events(struct follower *follower)
{
	struct strings old = follower->strings;
	follower->strings = (struct strings){ 0 };
	size_t kept = 0;
	vec_each(event, &follower->events) {
		if (event->due_ns <= follower->until_ns)
			continue;
		keep_strings(follower, event);
		follower->events.at[kept++] = *event;
	}
	follower->events.len = kept;
	strings_fini(&old);
}

void follower_advance(struct follower *follower, int64_t until_ns, bool with_idle)
{
	drop_past_events(follower);
	make_samples(follower, until_ns, with_idle);
	follower->until_ns = until_ns;
}

struct showing {
	struct definitions *definitions;
	struct stack_builder builder;
	struct map stacks; // from the journal's keys to the profile's
	VEC(int64_t) path;
};

static int64_t push_site(struct showing *showing, int64_t stack, const struct site *site)
{
	struct stack_builder *builder = &showing->builder;
	struct frame_row unnamed = { .line = UNKNOWN,
				     .module = site->module,
				     .address = site->address };
	if (!site->frames.len)
		return stack_builder_push(builder, stack, stack_builder_frame(builder, &unnamed));
	vec_each(frame, &site->frames)
		stack = stack_builder_push(builder, stack, stack_builder_frame(builder, frame));
	return stack;
}

static int64_t show_stack(struct showing *showing, int64_t node)
{
	struct definitions *definitions = showing->definitions;
	int64_t stack = 0;
	for (; node && !(stack = (int64_t)map_get(&showing->stacks, (uint64_t)node, 0));
	     node = definitions_node(definitions, node)->parent)
		vec_push(&showing->path, node);
	for (; showing->path.len; showing->path.len--) {
		node = vec_last(&showing->path);
		int64_t site = definitions_node(definitions, node)->site;
		stack = push_site(showing, stack, vec_item(&definitions->sites, site - 1));
		map_put(&showing->stacks, (uint64_t)node, 0, (uint64_t)stack);
	}
	return stack;
}

// Returns whether any of it lies in the span.
static bool cut(int64_t *start_ns, int64_t *end_ns, struct span span)
{
	bool is_in = *start_ns >= 0 && *start_ns < span.end_ns && *end_ns >= span.start_ns;
	*start_ns = MAX(*start_ns, span.start_ns);
	*end_ns = MIN(*end_ns, span.end_ns);
	return is_in;
}

static void show_samples(struct follower *follower, struct span span)
{
	struct profile *profile = follower->definitions.profile;
	struct showing showing = { &follower->definitions, .builder.profile = profile };
	vec_each(each, &follower->samples) {
		struct sample_row sample = *each;
		int64_t end_ns = sample.time_ns + sample.duration_ns;
		if (!cut(&sample.time_ns, &end_ns, span))
			continue;
		sample.duration_ns = end_ns - sample.time_ns;
		sample.stack = show_stack(&showing, sample.stack);
		table_append(&profile->tables[TABLE_SAMPLES], &sample);
	}
	stack_builder_fini(&showing.builder);
	map_fini(&showing.stacks);
	vec_fini(&showing.path);
}

static bool is_within(int64_t time_ns, struct span span)
{
	return time_ns >= span.start_ns && time_ns < span.end_ns;
}

static bool cut_kernel(struct follower *follower, struct gpu_kernel_row *kernel, struct span span)
{
	if (!is_within(kernel->submit_ns, span))
		kernel->submit_ns = UNKNOWN;
	if (kernel->start_ns >= 0)
		return cut(&kernel->start_ns, &kernel->end_ns, span);
	// One that never finished is drawn up to this time.
	profile_set_meta_integer(follower->definitions.profile, "duration_ns",
				 MIN(follower->known_ns, span.end_ns));
	return kernel->submit_ns >= 0;
}

static bool cut_event(struct follower *follower, struct event *event, struct span span)
{
	switch (event->table) {
	case TABLE_RANGES:
		return cut(&event->row.range.start_ns, &event->row.range.end_ns, span);
	case TABLE_GPU_KERNELS:
		return cut_kernel(follower, &event->row.kernel, span);
	case TABLE_GPU_COPIES:
		return cut(&event->row.copy.start_ns, &event->row.copy.end_ns, span);
	default:
		return is_within(event->row.finding.time_ns, span);
	}
}

void follower_show(struct follower *follower, struct span span, bool is_last)
{
	static const enum table_id of_window[] = { TABLE_FRAMES,      TABLE_STACKS,
						   TABLE_SAMPLES,     TABLE_RANGES,
						   TABLE_GPU_KERNELS, TABLE_GPU_COPIES,
						   TABLE_FINDINGS };
	struct table *tables = follower->definitions.profile->tables;
	for (size_t i = 0; i < ARRAY_SIZE(of_window); i++) {
		table_fini(&tables[of_window[i]]);
		table_init(&tables[of_window[i]], &table_schemas[of_window[i]]);
	}
	show_samples(follower, span);
	vec_each(each, &follower->events) {
		struct event event = *each;
		if ((is_last || event.due_ns <= follower->until_ns) &&
		    cut_event(follower, &event, span))
			table_append(&tables[event.table], &event.row);
	}
}
