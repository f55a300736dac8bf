#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/fd_budget.h"
#include "core/io.h"
#include "core/thread.h"
#include "symbolize/elf/module_internal.h"

enum {
	IDLE_MODULES = 48
};

// Tables up to this size are indexed in about a millisecond.
#define QUICK_INDEX_BYTES MIB

struct module_cache {
	struct debug_options options;
	VEC(struct module *) modules;
	uint64_t clock;
	struct own_tables (*open_tables)(const struct image *image);
};

struct module_cache *module_cache_new(const struct debug_options *options)
{
	struct module_cache *cache = must_calloc(1, sizeof(*cache));
	cache->options = *options;
	return cache;
}

void module_cache_use_tables(struct module_cache *cache,
			     struct own_tables (*open)(const struct image *image))
{
	cache->open_tables = open;
}

static void module_free(struct module *module)
{
	if (module->preparing)
		pthread_join(module->preparer, NULL);
	if (module->must_join_reader)
		pthread_join(module->reader, NULL);
	parts_fini(&module->parts);
	module_free_names(module);
	eh_frame_fini(&module->eh_frame);
	free(module->own.tables);
	image_free(module->image);
	fd_drop(&module->root_fd);
	vec_each(problem, &module->problems)
		free(problem->message);
	vec_fini(&module->problems);
	free(module->path);
	free(module);
}

void module_cache_free(struct module_cache *cache)
{
	if (!cache)
		return;
	vec_each(module, &cache->modules)
		module_free(*module);
	vec_fini(&cache->modules);
	free(cache);
}

void module_cache_give_back(struct module_cache *cache)
{
	size_t kept = 0;
	vec_each(module, &cache->modules) {
		if ((*module)->holders)
			cache->modules.at[kept++] = *module;
		else
			module_free(*module);
	}
	cache->modules.len = kept;
}

static void evict_one_if_full(struct module_cache *cache)
{
	struct module **oldest = NULL;
	size_t idle = 0;
	vec_each(module, &cache->modules) {
		if ((*module)->holders)
			continue;
		idle++;
		if (!oldest || (*module)->released_at < (*oldest)->released_at)
			oldest = module;
	}
	if (!oldest || idle <= IDLE_MODULES)
		return;
	module_free(*oldest);
	*oldest = cache->modules.at[--cache->modules.len];
}

struct module *module_new(struct module_cache *cache, const char *path, struct image *image,
			  int root_fd)
{
	evict_one_if_full(cache);
	if (image && root_fd >= 0 && !fd_may_keep(root_fd)) {
		fd_drop(&root_fd);
		fd_count_shortage(FD_FOR_FILE);
	}
	struct module *module = must_malloc(sizeof(*module));
	*module = (struct module){
		.cache = cache,
		.options = &cache->options,
		.id = ++cache->clock,
		.holders = 1,
		.path = must_strdup(path),
		.image = image,
		.root_fd = root_fd,
		.perf_map_fd = -1,
		.symbols_lock = PTHREAD_MUTEX_INITIALIZER,
		.names_lock = PTHREAD_MUTEX_INITIALIZER,
		.problems_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	if (image) {
		format_array(module->build_id, "%s", image->build_id_hex);
		eh_frame_init(&module->eh_frame, image);
	}
	if (image && cache->open_tables)
		module->own = cache->open_tables(image);
	vec_push(&cache->modules, module);
	return module;
}

struct module *module_cache_find(struct module_cache *cache, struct file_id file)
{
	vec_each(entry, &cache->modules) {
		struct module *module = *entry;
		if (module->image && memcmp(&module->file, &file, sizeof(file)) == 0 &&
		    !image_changed(module->image)) {
			module_hold(module);
			return module;
		}
	}
	return NULL;
}

struct module *module_reopen(struct module_cache *cache, const struct module_row *row)
{
	const char *path = row->path ? row->path : "";
	const char *id = row->build_id ? row->build_id : "";
	if (id[strspn(id, "0123456789abcdef")])
		id = "";
	struct error ignored;
	int fd = *id ? open_regular(AT_FDCWD, path) : -1;
	struct image *image = fd < 0 ? NULL : image_open(fd, 0, &ignored);
	if (image && strcmp(image->build_id_hex, id) != 0) {
		image_free(image);
		image = NULL;
	}
	struct module *module = module_new(cache, path, image, -1);
	format_array(module->build_id, "%s", id);
	module_prepare(module, true);
	return module;
}

void module_hold(struct module *module)
{
	module->holders++;
}

void module_release(struct module *module)
{
	if (module && --module->holders == 0)
		module->released_at = module->file.inode ? ++module->cache->clock : 0;
}

uint64_t module_id(const struct module *module)
{
	return module->id;
}

const char *module_path(const struct module *module)
{
	return module->path;
}

const struct image *module_image(const struct module *module)
{
	return module->image;
}

void *module_part(struct module *module, const struct part *part)
{
	return part_of(&module->parts, part);
}

void module_set_interpreter(struct module *module, const char *name)
{
	format_array(module->interpreter, "%s", name);
}

bool module_is_jit(const struct module *module)
{
	return module->process.pid != 0;
}

const void *module_own_tables(const struct module *module, const struct table_reader *reader)
{
	return module->own.reader == reader ? module->own.tables : NULL;
}

bool module_is_read_ahead(const struct module *module)
{
	return module->is_read_ahead;
}

bool module_has_ended(const struct module *module)
{
	return module->has_ended;
}

struct module_row module_describe(const struct module *module)
{
	return (struct module_row){ .path = module->path,
				    .build_id = module->build_id,
				    .symbols = module->source,
				    .interpreter = module->interpreter };
}

static bool is_slow_to_index(const struct module *module)
{
	const struct image *image = module->image;
	size_t bytes = module->eh_frame.header_table ? 0 : module->eh_frame.bytes.size;
	bytes += image_section_bytes(image, image_section(image, ".symtab")).size;
	return bytes > QUICK_INDEX_BYTES ||
	       (!module->own.reader && image_section(image, ".debug_frame"));
}

static void *index_symbols(void *module)
{
	module_load_symbols(module);
	return NULL;
}

static void *build_indexes(void *argument)
{
	struct module *module = argument;
	pthread_t helper;
	bool helped = !module->eh_frame.header_table &&
		      thread_create(&helper, NULL, index_symbols, module) == 0;
	eh_frame_build_index(&module->eh_frame);
	if (helped)
		pthread_join(helper, NULL);
	module_load_symbols(module);
	if (module->also_prepare)
		module->also_prepare(module->also_context);
	module->preparer_done = true;
	return NULL;
}

bool module_prepare(struct module *module, bool wait)
{
	if (module->prepared || !module->image)
		return true;
	if (!module->preparing) {
		module->preparing =
			(!wait || !module->eh_frame.header_table) && is_slow_to_index(module) &&
			thread_create(&module->preparer, NULL, build_indexes, module) == 0;
	}
	if (module->preparing && !wait && !module->preparer_done)
		return false;
	if (module->preparing)
		pthread_join(module->preparer, NULL);
	eh_frame_build_index(&module->eh_frame);
	module->preparing = false;
	module->prepared = true;
	if (module->options->reads_ahead && !module->options->no_lines)
		module_read_ahead(module);
	return true;
}

void module_add_problem(struct module *module, const char *code, const char *fmt, ...)
{
	char message[2048];
	va_list args;
	va_start(args, fmt);
	vsnprintf(message, sizeof(message), fmt, args);
	va_end(args);
	pthread_mutex_lock(&module->problems_lock);
	bool known = false;
	vec_each(problem, &module->problems)
		known |= strcmp(problem->code, code) == 0;
	if (!known)
		vec_push(&module->problems, { .code = code, .message = must_strdup(message) });
	pthread_mutex_unlock(&module->problems_lock);
}

void module_report_problems(struct module *module,
			    void (*report)(const struct diagnostic_row *, void *), void *context)
{
	pthread_mutex_lock(&module->problems_lock);
	vec_each(problem, &module->problems) {
		if (!problem->reported)
			report(&(struct diagnostic_row){ problem->code, 1,
							 .message = problem->message },
			       context);
		problem->reported = true;
	}
	pthread_mutex_unlock(&module->problems_lock);
}
