#include "cli/list.h"

#include <errno.h>

#include "cli/options.h"
#include "cli/program.h"
#include "cli/terminal.h"
#include "instrument/listing.h"
#include "instrument/rewrite.h"
#include "sampler/proc/procfs.h"
#include "symbolize/elf/maps.h"

struct listing {
	const struct settings *settings;
	struct module_cache *modules;
	struct chooser chooser;
	size_t counts[TREATMENT_COUNT];
	bool is_lost;
};

void plan_alone(struct plan *plan, struct chooser *chooser, struct module *module)
{
	struct wanted_exits wanted = { 0 };
	plan_init(plan, chooser, module);
	plan_follow(plan, &wanted);
	plan_guard(plan);
	plan_finish(plan);
	map_fini(&wanted.by_hash);
}

bool say_unmatched(struct chooser *chooser)
{
	bool any = false;
	vec_each(pattern, &chooser->functions) {
		any |= pattern->has_matched;
		if (pattern->has_matched)
			continue;
		scoped_text message = { 0 };
		chooser_explain(chooser, pattern, &message);
		say("%s", message.at);
	}
	return any;
}

static void listing_init(struct listing *listing, const struct settings *settings)
{
	struct debug_options debug;
	debug_options_from(settings, &debug, &(struct error){ 0 });
	*listing = (struct listing){ settings, .modules = module_cache_new(&debug) };
	chooser_init(&listing->chooser, &settings->trace);
}

static void listing_fini(struct listing *listing)
{
	chooser_fini(&listing->chooser);
	module_cache_free(listing->modules);
}

// The module, for the caller to release, or NULL.
static struct module *list_file(struct listing *listing, const char *path)
{
	struct error err;
	struct module *module = module_open(listing->modules, path, &err);
	if (!module || image_is_rewritten(module_image(module))) {
		say("%s%s", module ? path : err.text,
		    module ? " is rewritten, so it traces what it was made to" : "");
		return module;
	}
	scoped(plan_fini) struct plan plan = { .is_running = listing->settings->command == ATTACH };
	plan_alone(&plan, &listing->chooser, module);
	plan_count(&plan, listing->counts);
	scoped_text lines = { 0 };
	write_plan_list(&lines, &plan);
	listing->is_lost |= !print_text(STDOUT_FILENO, &lines);
	return module;
}

// Returns whether there is anything to trace.
static bool conclude(struct listing *listing)
{
	scoped_text counts = { 0 };
	write_plan_counts(&counts, listing->counts);
	bool any = say_unmatched(&listing->chooser);
	if (!listing->settings->quiet)
		say("%s; libraries and programs that are loaded later are not listed", counts.at);
	return any && !listing->is_lost;
}

int list_command(const struct settings *settings)
{
	scoped_free char *command = command_file(settings);
	if (!command) {
		say("%s: command not found, or not executable", settings->operands[0]);
		return 127;
	}
	scoped_free char *interpreter = script_interpreter(settings, command);
	scoped(listing_fini) struct listing listing;
	listing_init(&listing, settings);
	struct module *program = list_file(&listing, interpreter ?: command);
	if (!program)
		return EXIT_RUN_FAILED;
	scoped(strings_fini) struct strings pool = { 0 };
	scoped_vec struct string_list libraries = { 0 };
	list_libraries(settings, module_image(program), interpreter ?: command, &pool, &libraries);
	module_release(program);
	vec_each(path, &libraries)
		module_release(list_file(&listing, *path));
	return conclude(&listing) ? 0 : EXIT_RUN_FAILED;
}

int list_processes(const struct settings *settings, const struct ids *pids)
{
	scoped(listing_fini) struct listing listing;
	listing_init(&listing, settings);
	scoped(map_fini) struct map seen = { 0 };
	vec_each(pid, pids) {
		scoped_text text = { 0 };
		scoped_vec struct mappings mappings = { 0 };
		if (!procfs_read(&text, "%d/maps", *pid) || !text.len) {
			say("cannot read the modules of process %d; see `psamp doctor %d`", *pid,
			    *pid);
			return EXIT_FAILED;
		}
		maps_parse(text.at, &mappings);
		vec_each(mapping, &mappings) {
			bool is_new = false;
			if (mapping->executable && mapping->inode && !mapping->shared)
				map_number(&seen, mapping->device, mapping->inode, &is_new);
			scoped_free char *path =
				must_format("/proc/%d/root%s", *pid, mapping->path);
			if (is_new && mapping->deleted)
				say("%s has been deleted or replaced, so it is not listed",
				    mapping->path);
			else if (is_new)
				module_release(list_file(&listing, path));
		}
	}
	return conclude(&listing) ? 0 : EXIT_FAILED;
}
