#include "instrument/rewrite.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "cli/config_file.h"
#include "cli/list.h"
#include "cli/options.h"
#include "cli/own_files.h"
#include "cli/program.h"
#include "cli/search_paths.h"
#include "cli/terminal.h"
#include "core/io.h"
#include "instrument/listing.h"

// A slip would otherwise show only when the copy runs, and cost its recording.
static bool check_baked(const struct settings *settings, const char *assignment, struct error *err)
{
	size_t length = strcspn(assignment, "=");
	for (const struct setting *setting = setting_table; setting->name; setting++) {
		scoped_text name = { 0 };
		write_variable_name(&name, setting);
		if (name.len != length || !starts_with(assignment, name.at) ||
		    !setting_is_configurable(setting) || !setting_is_for(setting, ATTACH) ||
		    same_string(setting->name, "pid"))
			continue;
		scoped(settings_fini) struct settings trial;
		struct error why;
		settings_init(&trial, ATTACH);
		scoped_text path = { 0 };
		return (settings_give(&trial, setting, assignment + length + 1, SOURCE_VARIABLE,
				      name.at, &why) &&
			output_name_from(&trial, "", 0, &path, &why)) ||
		       fail(err, 0, "-e %s: %s", name.at, why.text);
	}
	return starts_with(assignment, "PSAMP_CONFIG_FILE=") ||
	       fail(err, 0,
		    "-e bakes in the settings of `psamp attach`, such as PSAMP_OUTPUT=app.zip, and %.*s is none; `psamp config --all` lists them",
		    (int)length, assignment);
}

static bool check_usage(const struct settings *settings, struct error *err)
{
	if (!settings->operands[0] || settings->operands[1])
		return fail(
			err, 0,
			"give one program or library, as in `psamp rewrite -o app.inst --trace REGEX app`");
	if (!settings->trace.functions.len)
		return fail(err, 0,
			    "say with --trace REGEX which functions to trace; `--trace .` is all");
	if (!settings->list && (!settings->output || same_string(settings->output, "-")))
		return fail(err, 0,
			    "say with -o which file the copy is to be, such as -o app.inst");
	vec_each(assignment, &settings->environment)
		if (!check_baked(settings, *assignment, err))
			return false;
	return true;
}

static struct module *open_input(const struct settings *settings, struct module_cache *modules,
				 struct error *err)
{
	const char *name = settings->operands[0];
	scoped_free char *interpreter = script_interpreter(settings, name);
	if (interpreter) {
		error_set(
			err, 0,
			"%s is a script, which has no machine code; rewrite %s or a library that it loads, or use `psamp run --trace`",
			name, interpreter);
		return NULL;
	}
	struct module *module = module_open(modules, name, err);
	if (module && !rewrite_check(module_image(module), name, err)) {
		module_release(module);
		return NULL;
	}
	return module;
}

static bool check_output(const char *path, const struct image *input, struct error *err)
{
	struct stat st;
	if (stat(path, &st) < 0)
		return true;
	if (st.st_dev == input->device && st.st_ino == input->inode)
		return fail(err, 0,
			    "%s is the input, which psamp never changes; give -o another name",
			    path);
	return S_ISREG(st.st_mode) ||
	       fail(err, 0, "%s is not a regular file; give -o a file's name", path);
}

// The name appears only once the file is whole, and a program that runs under it is not disturbed.
static bool write_copy(const struct settings *settings, const struct plan *plan, struct error *err)
{
	const char *path = settings->output;
	scoped_free char *psamp = own_command(), *draft = must_format("%s.XXXXXX", path);
	scoped_free char *least =
		must_format("PSAMP_TRACE_MIN=%" PRId64 "ns", settings->trace.least_ns);
	scoped_vec struct string_list baked = { 0 };
	for (size_t i = settings->environment.len; i--;)
		vec_push(&baked, settings->environment.at[i]);
	if (settings->trace.least_ns)
		vec_push(&baked, least);
	signal(SIGXFSZ, SIG_IGN);
	scoped_fd fd = mkostemp(draft, O_CLOEXEC);
	if (fd < 0)
		return fail(err, errno, "cannot write %s", path);
	struct stat input = { 0 };
	struct error why;
	fstat(module_image(plan->module)->fd, &input);
	mode_t mask = umask(0);
	bool good =
		rewrite_write(&(struct rewrite_request){ plan, &settings->trace, psamp, &baked },
			      fd, &why) ||
		fail(err, 0, "cannot write %s: %s", path, why.text);
	good = good && ((fchmod(fd, (input.st_mode | S_IWUSR) & 0777 & ~mask) == 0 &&
			 close(fd_take(&fd)) == 0 && rename(draft, path) == 0) ||
			fail(err, errno, "cannot write %s", path));
	if (!good)
		unlink(draft);
	return good;
}

static void say_shortfall(const char *code, const char *message, void *unused)
{
	say("%s", message);
}

static int rewrite(const struct settings *settings, struct module *module)
{
	struct error err;
	const struct image *image = module_image(module);
	if (!settings->list && !check_output(settings->output, image, &err))
		return complain(&err, EXIT_USAGE);
	scoped(chooser_fini) struct chooser chooser;
	chooser_init(&chooser, &settings->trace);
	scoped(plan_fini) struct plan plan = { .is_for_rewriting = true };
	plan_alone(&plan, &chooser, module);
	if (!say_unmatched(&chooser))
		return EXIT_FAILED;
	size_t counts[TREATMENT_COUNT] = { 0 };
	plan_count(&plan, counts);
	scoped_text tally = { 0 }, lines = { 0 };
	write_plan_counts(&tally, counts);
	if (settings->list) {
		write_plan_list(&lines, &plan);
		bool is_printed = print_text(STDOUT_FILENO, &lines);
		if (!settings->quiet)
			say("%s", tally.at);
		return is_printed ? 0 : EXIT_FAILED;
	}
	plan_tell_shortfalls(&plan, say_shortfall, NULL);
	bool good =
		(plan_traces_any(&plan) ||
		 fail(&err, 0, "no function is left to trace, so nothing was written")) &&
		(!plan.is_go || image_is_program(image) ||
		 fail(&err, 0,
		      "a library of Go cannot start its own tracing; use `psamp run --trace`")) &&
		write_copy(settings, &plan, &err);
	if (!good)
		return complain(&err, EXIT_FAILED);
	if (!settings->quiet)
		say("wrote %s, with %s; strip would break it", settings->output, tally.at);
	say_how_to_load(settings, image);
	return 0;
}

int rewrite_main(const struct settings *settings)
{
	struct error err;
	struct debug_options debug;
	if (!check_usage(settings, &err) || !debug_options_from(settings, &debug, &err))
		return complain(&err, EXIT_USAGE);
	struct module_cache *modules = module_cache_new(&debug);
	struct module *module = open_input(settings, modules, &err);
	int status = module ? rewrite(settings, module) : complain(&err, EXIT_FAILED);
	module_release(module);
	module_cache_free(modules);
	return status;
}
