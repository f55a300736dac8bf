#include "core/journal_stacks.h"

#include "core/shortening.h"
#include "core/stack_builder.h"

static const struct frame_row lost_frame = {
	.kind = FRAME_MARKER, .function = LOST_NAME, .line = UNKNOWN, .address = UNKNOWN
};
static const struct frame_row cut_frame = {
	.kind = FRAME_MARKER, .function = "[frames cut]", .line = UNKNOWN, .address = UNKNOWN
};

// A sample that lasts until its thread's next.
struct open_use {
	int64_t stack, time_ns;
};

struct building {
	struct definitions *definitions;
	const struct journal *journal;
	struct stack_builder builder;
	size_t most_rows;
	struct shortening shortening;
	struct site_path path;
	// In a pass over all that uses a stack.
	void (*use)(struct building *building, int64_t stack, uint64_t weight);
	struct open_use *open; // by thread
	int64_t end_ns;
	double all_weight, shortened_weight;
};

static bool is_lost(const struct site *site)
{
	return !site || (!site->frames.len && !site->module);
}

static const struct site *site_of(const struct definitions *definitions, uint32_t key)
{
	return key ? vec_item(&definitions->sites, key - 1) : NULL;
}

static void build_frames(struct building *building)
{
	vec_each(site, &building->definitions->sites) {
		if (!site->frames.len && !is_lost(site))
			vec_push(&site->frames, { .line = UNKNOWN,
						  .module = site->module,
						  .address = site->address });
		vec_each(frame, &site->frames)
			frame->frame = stack_builder_frame(&building->builder, frame);
	}
}

static int64_t push_marker(struct building *building, int64_t stack, const struct frame_row *marker)
{
	struct stack_builder *builder = &building->builder;
	return stack_builder_push(builder, stack, stack_builder_frame(builder, marker));
}

static int64_t push_site(struct building *building, int64_t stack, const struct site *site)
{
	if (is_lost(site))
		return push_marker(building, stack, &lost_frame);
	vec_each(frame, &site->frames)
		stack = stack_builder_push(&building->builder, stack, frame->frame);
	return stack;
}

static bool is_over_limit(const struct building *building)
{
	return building->definitions->profile->tables[TABLE_STACKS].len > building->most_rows;
}

// Gives each node its quality, and while there is room its whole stack.
static void build_whole(struct building *building)
{
	struct definitions *definitions = building->definitions;
	for (int64_t key = 1; key <= (int64_t)definitions->nodes.len; key++) {
		struct stack_node node = *definitions_node(definitions, key),
				  parent = { .best_unwind = UNWIND_COMPLETE };
		if (node.parent)
			parent = *definitions_node(definitions, node.parent);
		node.best_unwind = !node.site ? UNWIND_NONE
				   : is_lost(site_of(definitions, node.site))
					   ? UNWIND_TRUNCATED
					   : MAX((int)parent.best_unwind, UNWIND_TRUNCATED);
		if (!is_over_limit(building))
			node.stack = (uint32_t)push_site(building, parent.stack,
							 site_of(definitions, node.site));
		*definitions_node(definitions, key) = node;
	}
}

// A node that is lost gets the site after the last.
static void read_path(struct building *building, int64_t key)
{
	struct site_path *path = &building->path;
	for (path->len = 0; key;) {
		const struct stack_node *node = definitions_node(building->definitions, key);
		vec_push(path, node->site ?: (uint32_t)building->definitions->sites.len + 1);
		key = node->parent;
	}
	for (size_t i = 0; i < path->len / 2; i++) {
		uint32_t inner = path->at[i];
		path->at[i] = path->at[path->len - 1 - i];
		path->at[path->len - 1 - i] = inner;
	}
}

static void weigh(struct building *building, int64_t stack, uint64_t weight)
{
	read_path(building, stack);
	shortening_weigh(&building->shortening, &building->path, weight);
}

static void build_shortened(struct building *building, int64_t key, uint64_t weight)
{
	struct definitions *definitions = building->definitions;
	if (is_over_limit(building))
		return;
	read_path(building, key);
	bool is_shortened = shortening_apply(&building->shortening, &building->path);
	int64_t stack = 0;
	vec_each(site, &building->path)
		stack = !*site ? push_marker(building, stack, &cut_frame)
			       : push_site(building, stack,
					   *site > definitions->sites.len
						   ? NULL
						   : site_of(definitions, *site));
	definitions_node(definitions, key)->stack = (uint32_t)stack;
	double time_ns = weight < WEIGHT_OF_EVIDENCE ? (double)weight : 0;
	building->all_weight += time_ns;
	building->shortened_weight += is_shortened ? time_ns : 0;
}

static void use(struct building *building, int64_t stack, int64_t weight)
{
	if (stack > 0 && (uint64_t)stack <= building->definitions->nodes.len)
		building->use(building, stack, (uint64_t)MAX(weight, 1));
}

static void use_until(struct building *building, const struct open_use *open, int64_t end_ns)
{
	use(building, open->stack, MIN(end_ns - open->time_ns, (int64_t)WEIGHT_OF_EVIDENCE / 2));
}

static void use_sighting(struct building *building, const struct sighting_record *seen)
{
	if ((uint64_t)seen->thread > building->definitions->profile->tables[TABLE_THREADS].len)
		return;
	struct open_use *open = &building->open[seen->thread];
	if (open->stack == seen->stack)
		return;
	use_until(building, open, MAX(seen->time_ns, 0));
	*open = (struct open_use){ seen->stack, MAX(seen->time_ns, 0) };
}

// What the hang of a stored look rests on is evidence.
static bool is_evidence(int type, const void *row)
{
	const struct wait_row *wait = row;
	return type == RECORD_WAIT ? wait->description || wait->finding
				   : type == TABLE_TASKS || type == TABLE_DEPARTURES;
}

static void use_record(int type, void *row, struct byte_range where, void *context)
{
	struct building *building = context;
	if (type == RECORD_SIGHTING || type == RECORD_STILL)
		use_sighting(building, row);
	if (type == RECORD_CLOCK || type == RECORD_END)
		building->end_ns = MAX(building->end_ns, ((struct clock_record *)row)->time_ns);
	if (type == TABLE_STACKS || (type >= TABLE_COUNT && type != RECORD_WAIT))
		return;
	schema_each(column, &table_schemas[type == RECORD_WAIT ? TABLE_WAITS : type])
	{
		if (column_is_key_to(column, TABLE_STACKS))
			use(building, *cell_integer(row, column),
			    is_evidence(type, row) ? (int64_t)WEIGHT_OF_EVIDENCE : 0);
	}
}

static void visit_uses(struct building *building,
		       void (*visit)(struct building *building, int64_t stack, uint64_t weight))
{
	size_t threads = building->definitions->profile->tables[TABLE_THREADS].len + 1;
	scoped_free struct open_use *open = building->open = must_calloc(threads, sizeof(*open));
	building->use = visit;
	journal_read(building->journal, &(struct journal_visitor){ use_record, NULL, building });
	for (size_t i = 0; i < threads; i++)
		use_until(building, &open[i], building->end_ns);
}

static void start_over(struct building *building)
{
	table_fini(&building->definitions->profile->tables[TABLE_STACKS]);
	map_fini(&building->builder.stacks);
	building->all_weight = building->shortened_weight = 0;
	for (int64_t key = 1; key <= (int64_t)building->definitions->nodes.len; key++)
		definitions_node(building->definitions, key)->stack = 0;
}

static struct site_traits *study_sites(const struct definitions *definitions)
{
	struct site_traits *all = must_calloc(definitions->sites.len + 2, sizeof(*all));
	struct site_traits *traits = all + 1;
	vec_each(site, &definitions->sites) {
		int64_t kind = site->frames.len ? site->frames.at[0].kind : FRAME_MARKER;
		*traits++ = (struct site_traits){ (uint32_t)MAX(site->frames.len, 1),
						  kind == FRAME_PYTHON || kind == FRAME_JAVA };
	}
	traits->rows = 1;
	return all;
}

static void shorten(struct building *building)
{
	scoped_free struct site_traits *sites = study_sites(building->definitions);
	struct shortening *shortening = &building->shortening;
	*shortening = (struct shortening){ sites, .most_rows = building->most_rows };
	start_over(building);
	visit_uses(building, weigh);
	shortening_settle(shortening);
	// The shortest stacks are at most as many as the places in the program.
	for (bool has_limit = true; has_limit;) {
		start_over(building);
		visit_uses(building, build_shortened);
		has_limit = is_over_limit(building);
		if (has_limit && !shortening_tighten(shortening))
			building->most_rows = SIZE_MAX;
	}
	scoped_free char *message = must_format(
		"the stacks were too many to keep whole, so the rare ones, with %.0f%% of the time, have [frames cut] in their middle; raise --max-stacks, or record in parts with --rotate",
		100 * building->shortened_weight / MAX(building->all_weight, 1));
	if (building->shortened_weight > 0)
		profile_diagnose(building->definitions->profile, "stacks-shortened", 1, message);
	shortening_fini(shortening);
}

struct translation {
	struct definitions *definitions;
	const struct schema *schema;
};

static bool translate_row(void *row, void *context)
{
	const struct translation *how = context;
	schema_each(column, how->schema)
	{
		if (column_is_key_to(column, TABLE_STACKS))
			journal_stacks_translate(how->definitions, cell_integer(row, column), NULL);
	}
	return true;
}

void journal_stacks_build(struct definitions *definitions, const struct journal *journal,
			  size_t most_rows)
{
	struct profile *profile = definitions->profile;
	struct building building = { definitions, journal, .builder.profile = profile,
				     .most_rows = most_rows };
	build_frames(&building);
	build_whole(&building);
	if (is_over_limit(&building))
		shorten(&building);
	for (int id = 0; id < TABLE_COUNT; id++)
		if (id != TABLE_STACKS && schema_key_to(&table_schemas[id], TABLE_STACKS))
			table_rewrite(&profile->tables[id], translate_row,
				      &(struct translation){ definitions, &table_schemas[id] });
	stack_builder_fini(&building.builder);
	vec_fini(&building.path);
}

bool journal_stacks_translate(struct definitions *definitions, int64_t *stack, int64_t *unwind)
{
	if (*stack < 1 || (uint64_t)*stack > definitions->nodes.len)
		return !*stack;
	const struct stack_node *node = definitions_node(definitions, *stack);
	*stack = node->stack;
	if (unwind)
		*unwind = MIN(*unwind, (int64_t)node->best_unwind);
	return true;
}
