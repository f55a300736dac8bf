#include "sampler/record/site_log.h"

#include <pthread.h>
#include <stdatomic.h>

#include "core/thread.h"

// At this size the table of known stacks starts over, which is just before it would double to 6
// MiB. Replay joins the ones that are written twice.
enum {
	MAX_KNOWN_STACKS = 92 * 1024
};
// 6 MiB of them. A JVM that is sampled for an hour shows some tens of thousands.
enum {
	MAX_NAMELESS = 256 * 1024
};

struct unnamed {
	int64_t site;
	struct frame frame; // its module is held
	bool is_last_try;
	bool is_nameless; // the result
};

struct batch {
	VEC(struct unnamed) sites;
	struct name_list names;
	struct strings strings;
	atomic_bool done;
};

struct site_log {
	struct journal *journal;
	struct notes *notes;
	struct map stacks, sites, modules;
	int64_t stack_count;
	struct batch *next, *running;
	pthread_t namer;
	VEC(struct unnamed) nameless; // JIT code, to be named again when its perf map is final
};

struct site_log *site_log_new(struct journal *journal, struct notes *notes)
{
	struct site_log *log = must_calloc(1, sizeof(*log));
	*log = (struct site_log){ .journal = journal,
				  .notes = notes,
				  .next = must_calloc(1, sizeof(struct batch)) };
	return log;
}

static int64_t write_module(struct site_log *log, struct module *module, bool again)
{
	bool added;
	struct module_row row = module_describe(module);
	row.module = (int64_t)map_number(&log->modules, module_id(module), 0, &added);
	if (added || again)
		journal_add(log->journal, TABLE_MODULES, &row);
	return row.module;
}

static int64_t site_key(struct site_log *log, struct frame frame)
{
	bool added;
	int64_t site = (int64_t)map_number(&log->sites, frame.module ? module_id(frame.module) : 0,
					   frame.address, &added);
	if (added && frame.module) {
		journal_add(log->journal, RECORD_SITE,
			    &(struct site_record){ site, write_module(log, frame.module, false),
						   (int64_t)frame.address });
		module_hold(frame.module);
		vec_push(&log->next->sites, { .site = site, .frame = frame });
	} else if (added) {
		const struct source_site *named = frame_source_site(&frame);
		struct source_site marker = {
			FRAME_MARKER,
			.function = named ? NULL : marker_name((enum marker)frame.address)
		};
		named = named ?: &marker;
		struct name_record name = { .site = site,
					    .kind = named->kind,
					    .function = named->function,
					    .file = named->file,
					    .line = named->line ?: UNKNOWN };
		journal_add(log->journal, RECORD_SITE, &(struct site_record){ site, 0, UNKNOWN });
		journal_add(log->journal, RECORD_NAME, &name);
	}
	return site;
}

int64_t site_log_stack(struct site_log *log, int64_t stack, const struct frame *frames,
		       size_t count)
{
	if (log->stacks.len > MAX_KNOWN_STACKS)
		map_fini(&log->stacks);
	while (count--) {
		struct frame frame = frames[count];
		int64_t parent = stack;
		uint64_t where =
			(uint64_t)parent << 32 | (frame.module ? module_id(frame.module) : 0);
		stack = (int64_t)map_get(&log->stacks, where, frame.address);
		if (stack)
			continue;
		stack = ++log->stack_count;
		map_put(&log->stacks, where, frame.address, (uint64_t)stack);
		journal_add(log->journal, TABLE_STACKS,
			    &(struct stack_row){ stack, parent, .frame = site_key(log, frame) });
	}
	return stack;
}

// Those that may have to wait for their module go last.
static void put_waiting_last(struct batch *batch)
{
	scoped_vec VEC(struct unnamed) later = { 0 };
	size_t kept = 0;
	vec_each(site, &batch->sites) {
		if (module_is_read_ahead(site->frame.module))
			vec_push(&later, *site);
		else
			batch->sites.at[kept++] = *site;
	}
	vec_each(site, &later)
		batch->sites.at[kept++] = *site;
}

static void *name_batch(void *argument)
{
	struct batch *batch = argument;
	scoped_vec struct name_list names = { 0 };
	scoped(map_fini) struct map reread = { 0 };
	put_waiting_last(batch);
	vec_each(site, &batch->sites) {
		struct module *module = site->frame.module;
		bool first = false;
		if (site->is_last_try)
			map_number(&reread, module_id(module), 0, &first);
		if (first)
			module_reread_names(module);
		module_name_address(module, site->frame.address, &batch->strings, &names);
		site->is_nameless = module_may_name_later(module, &names);
		if (site->is_nameless && site->is_last_try)
			continue;
		vec_each(name, &names) {
			name->site = site->site;
			vec_push(&batch->names, *name);
		}
	}
	batch->done = true;
	return NULL;
}

static void note_problem(const struct diagnostic_row *problem, void *notes)
{
	notes_add(notes, problem->code, "%s", problem->message);
}

// Takes over the hold on its module, unless it returns false.
static bool keep_nameless(struct site_log *log, const struct unnamed *site)
{
	if (log->nameless.len < MAX_NAMELESS) {
		vec_push(&log->nameless,
			 { .site = site->site, .frame = site->frame, .is_last_try = true });
		return true;
	}
	notes_add(
		log->notes, "jit-names-dropped",
		"too many addresses of JIT code had no name yet, so a perf map that is written later does not name them all");
	return false;
}

static void retry_nameless(struct site_log *log, bool all)
{
	size_t kept = 0;
	vec_each(site, &log->nameless) {
		if (all || module_has_ended(site->frame.module))
			vec_push(&log->next->sites, *site);
		else
			log->nameless.at[kept++] = *site;
	}
	log->nameless.len = kept;
}

static void write_batch(struct site_log *log, struct batch *batch)
{
	vec_each(name, &batch->names)
		journal_add(log->journal, RECORD_NAME, name);
	scoped(map_fini) struct map described = { 0 };
	vec_each(site, &batch->sites) {
		bool first;
		map_number(&described, module_id(site->frame.module), 0, &first);
		if (first) {
			write_module(log, site->frame.module, true);
			module_report_problems(site->frame.module, note_problem, log->notes);
		}
		if (!site->is_nameless || site->is_last_try || !keep_nameless(log, site))
			module_release(site->frame.module);
	}
	vec_fini(&batch->sites);
	vec_fini(&batch->names);
	strings_fini(&batch->strings);
	free(batch);
}

static void collect_running(struct site_log *log)
{
	pthread_join(log->namer, NULL);
	write_batch(log, log->running);
	log->running = NULL;
}

void site_log_name_in_background(struct site_log *log)
{
	if (log->running && log->running->done)
		collect_running(log);
	retry_nameless(log, false);
	if (log->running || !log->next->sites.len)
		return;
	// Naming is where psamp is most likely to fail, so the addresses go to the disk first.
	journal_flush(log->journal);
	if (thread_create(&log->namer, NULL, name_batch, log->next) != 0)
		return;
	log->running = log->next;
	log->next = must_calloc(1, sizeof(struct batch));
}

void site_log_name_all(struct site_log *log)
{
	name_batch(log->next);
	if (log->running)
		collect_running(log);
	write_batch(log, log->next);
	log->next = must_calloc(1, sizeof(struct batch));
}

void site_log_retry_nameless(struct site_log *log)
{
	site_log_name_all(log);
	retry_nameless(log, true);
}

void site_log_free(struct site_log *log)
{
	free(log->next);
	vec_fini(&log->nameless);
	map_fini(&log->stacks);
	map_fini(&log->sites);
	map_fini(&log->modules);
	free(log);
}
