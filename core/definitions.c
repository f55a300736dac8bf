#include "core/definitions.h"

// No definition is shorter.
#define MIN_RECORD_BYTES 5
// Bytes can be missing from a file altogether, so damage may stand for more than its size.
#define MISSING_BYTES (64 * KIB)

static bool is_key(int64_t key, size_t count)
{
	return key >= 1 && (uint64_t)key <= count;
}

void definitions_note_damage(struct definitions *definitions, struct byte_range where)
{
	uint64_t bytes = where.end - where.start + (definitions->damaged ? 0 : MISSING_BYTES);
	definitions->may_be_lost += bytes / MIN_RECORD_BYTES;
	definitions->damaged = true;
}

// Whether keys up to `last` are defined already, or may have been lost.
static bool may_reach(struct definitions *definitions, int64_t last, size_t count)
{
	uint64_t missing = (uint64_t)last > count ? (uint64_t)last - count : 0;
	if (missing > definitions->may_be_lost)
		return false;
	definitions->may_be_lost -= missing;
	return true;
}

static bool reach_site(struct definitions *definitions, int64_t last)
{
	if (!may_reach(definitions, last, definitions->sites.len))
		return false;
	while (definitions->sites.len < (uint64_t)last)
		vec_push(&definitions->sites, { .address = UNKNOWN });
	return true;
}

static int64_t add_stand_in(struct profile *profile, enum table_id id)
{
	union {
		union any_row any;
		struct process_row process;
		struct thread_row thread;
		struct module_row module;
		struct object_row object;
		struct finding_row finding;
	} row;
	row_clear(&table_schemas[id], &row);
	if (id == TABLE_PROCESSES)
		row.process.name = row.process.command = LOST_NAME;
	else if (id == TABLE_THREADS)
		row.thread.name = LOST_NAME;
	else if (id == TABLE_MODULES)
		row.module.path = LOST_NAME;
	else if (id == TABLE_OBJECTS)
		row.object.name = LOST_NAME;
	else if (id == TABLE_FINDINGS)
		row.finding.summary = LOST_NAME;
	return profile_add(profile, id, &row);
}

// For TABLE_STACKS, the keys are the journal's.
static bool reach(struct definitions *definitions, enum table_id id, int64_t last)
{
	const struct table *table = &definitions->profile->tables[id];
	if (!may_reach(definitions, last, id == TABLE_STACKS ? definitions->nodes.len : table->len))
		return false;
	if (id == TABLE_STACKS)
		paged_extend(&definitions->nodes, (size_t)last);
	while (id != TABLE_STACKS && table->len < (uint64_t)last)
		add_stand_in(definitions->profile, id);
	return true;
}

static void reach_keys_of(struct definitions *definitions, enum table_id id, const void *row)
{
	const struct schema *schema = &table_schemas[id];
	for (size_t i = schema->keyed; definitions->damaged && i < schema->column_count; i++)
		if (schema->columns[i].type == COLUMN_KEY)
			reach(definitions, (enum table_id)schema->columns[i].target,
			      *cell_integer(row, &schema->columns[i]));
}

static bool add_site(struct definitions *definitions, const struct site_record *site)
{
	if (site->site <= (int64_t)definitions->sites.len ||
	    !reach_site(definitions, site->site - 1) ||
	    !reach(definitions, TABLE_MODULES, site->module))
		return false;
	vec_push(&definitions->sites, { .module = site->module, .address = site->address });
	return true;
}

static bool add_name(struct definitions *definitions, const struct name_record *name)
{
	if (name->site < 1 || !reach_site(definitions, name->site))
		return false;
	struct site *site = vec_item(&definitions->sites, name->site - 1);
	struct strings *strings = &definitions->profile->strings;
	if (name->depth == 0)
		site->frames.len = 0;
	// Without the functions around it, an inlined one would seem to be called from elsewhere.
	if (definitions->damaged && name->depth != (int64_t)site->frames.len)
		return true;
	// Most have one frame, and a large program has many.
	if (!site->frames.at)
		site->frames.at = must_calloc(site->frames.cap = 1, sizeof(*site->frames.at));
	vec_push(&site->frames, {
					.kind = name->kind,
					.function = strings_intern(strings, name->function),
					.file = strings_intern(strings, name->file),
					.line = name->line,
					.module = site->module,
					.address = site->address,
				});
	return true;
}

static bool add_node(struct definitions *definitions, const struct stack_row *node)
{
	if (node->stack <= (int64_t)definitions->nodes.len || node->frame < 1 ||
	    (uint64_t)node->parent >= (uint64_t)node->stack ||
	    !reach(definitions, TABLE_STACKS, node->stack - 1) ||
	    !reach_site(definitions, node->frame))
		return false;
	paged_extend(&definitions->nodes, (size_t)node->stack);
	*definitions_node(definitions, node->stack) =
		(struct stack_node){ .parent = node->parent, .site = (uint32_t)node->frame };
	return true;
}

// A row keeps the journal's keys of stacks until the profile has its own.
static bool has_valid_keys(const struct definitions *definitions, enum table_id id, const void *row)
{
	union any_row others;
	memcpy(&others, row, table_schemas[id].row_size);
	schema_each(column, &table_schemas[id])
	{
		if (!column_is_key_to(column, TABLE_STACKS))
			continue;
		if ((uint64_t)*cell_integer(row, column) > definitions->nodes.len)
			return false;
		*cell_integer(&others, column) = 0;
	}
	return !profile_dangling_key(definitions->profile, id, &others);
}

static bool add_row(struct definitions *definitions, enum table_id id, const void *row)
{
	struct profile *profile = definitions->profile;
	reach_keys_of(definitions, id, row);
	if (!has_valid_keys(definitions, id, row))
		return false;
	int64_t key = table_schemas[id].keyed ? *(const int64_t *)row : 0;
	if (is_key(key, profile->tables[id].len))
		profile_replace(profile, id, row);
	else if (!table_schemas[id].keyed || (key >= 1 && reach(definitions, id, key - 1)))
		profile_add(profile, id, row);
	else
		return false;
	return true;
}

bool definitions_add(struct definitions *definitions, int type, const void *row)
{
	const struct sighting_record *seen = row;
	const struct meta_row *meta = row;
	const struct diagnostic_row *diagnostic = row;
	switch (type) {
	case RECORD_SITE:
		return add_site(definitions, row);
	case RECORD_NAME:
		return add_name(definitions, row);
	case TABLE_STACKS:
		return add_node(definitions, row);
	case TABLE_META:
		profile_set_meta(definitions->profile, meta->key, meta->value);
		return true;
	case TABLE_DIAGNOSTICS:
		profile_diagnose(definitions->profile, diagnostic->code, diagnostic->count,
				 diagnostic->message);
		return true;
	// These define nothing, but may be all that is left to tell of a thread or a stack.
	case RECORD_SIGHTING:
	case RECORD_STILL:
		reach(definitions, TABLE_THREADS, seen->thread);
		reach(definitions, TABLE_STACKS, seen->stack);
		return true;
	case RECORD_WAIT:
		reach_keys_of(definitions, TABLE_WAITS, row);
		return true;
	case TABLE_FRAMES:
	case TABLE_SAMPLES:
	case TABLE_WAITS:
		return false;
	default:
		return type >= TABLE_COUNT || add_row(definitions, (enum table_id)type, row);
	}
}

static void free_sites(struct definitions *definitions)
{
	vec_each(site, &definitions->sites)
		vec_fini(&site->frames);
	vec_fini(&definitions->sites);
}

void definitions_finish(struct definitions *definitions)
{
	struct profile *profile = definitions->profile;
	free_sites(definitions);
	int64_t unknown_process = 0;
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS]) {
		if (!thread->process && !unknown_process)
			unknown_process = add_stand_in(profile, TABLE_PROCESSES);
		thread->process = thread->process ?: unknown_process;
	}
}

void definitions_fini(struct definitions *definitions)
{
	free_sites(definitions);
	paged_fini(&definitions->nodes);
}
