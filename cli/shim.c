#include "cli/shim.h"

#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#include "cli/own_files.h"
#include "cli/terminal.h"
#include "gpu/shim/ring.h"
#include "sampler/proc/procfs.h"

#define SHIM_NAME "libpsamp-shim.so"

char *shim_find(struct error *err)
{
	static const char *const places[] = { "", "../lib/psamp/" };
	scoped_free char *folder = own_folder();
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		scoped_free char *path = must_format("%s%s" SHIM_NAME, folder, places[i]);
		if (access(path, R_OK) == 0)
			return realpath(path, NULL);
	}
	error_set(
		err, 0,
		SHIM_NAME
		" is neither in %s nor in its ../lib/psamp, so no kernels are recorded; `make install` puts it there if ROCm's headers are installed",
		folder);
	return NULL;
}

// As the command would have it.
static const char *value_of(const struct shim_plan *plan, const char *name)
{
	const char *value = getenv(name);
	vec_each(assignment, &plan->environment)
		if (starts_with(*assignment, name) && (*assignment)[strlen(name)] == '=')
			value = *assignment + strlen(name) + 1;
	return value ?: "";
}

// With a separator, after what is there already.
static void set(struct shim_plan *plan, const char *name, const char *separator, const char *value)
{
	const char *old = separator ? value_of(plan, name) : "";
	scoped_free char *assignment =
		must_format("%s=%s%s%s", name, old, *old ? separator : "", value);
	vec_push(&plan->environment, strings_intern(&plan->strings, assignment));
}

static void add_variables(struct shim_plan *plan, const char *path)
{
	// The runtime splits its list at spaces, and takes a backslash as an escape.
	scoped_text escaped = { 0 };
	for (const char *at = path; *at; at++)
		text_printf(&escaped, "%s%c", strchr(" \"\\", *at) ? "\\" : "", *at);
	set(plan, CHANNEL_VARIABLE, NULL, plan->channel);
	set(plan, "HSA_TOOLS_LIB", " ", escaped.at);
	set(plan, "HSA_TOOLS_ROCPROFILER_V1_TOOLS", NULL, "1");
	// The loader has no escape for these.
	if (strpbrk(path, " :$"))
		return;
	set(plan, "LD_PRELOAD", ":", path);
	// Else AddressSanitizer refuses to start after any preloaded library.
	set(plan, "ASAN_OPTIONS", ":", "verify_asan_link_order=0");
}

void shim_plan_init(struct shim_plan *plan, const struct settings *settings, int parent_pid)
{
	*plan = (struct shim_plan){ 0 };
	vec_each(assignment, &settings->environment)
		vec_push(&plan->environment, *assignment);
	if (settings->gpu == GPU_OFF ||
	    (settings->gpu == GPU_AUTO && (!settings->rate_hz || access("/dev/kfd", F_OK) < 0)))
		return;
	struct error err;
	scoped_free char *path = shim_find(&err);
	if (!path) {
		if (!settings->elevated)
			say("%s", err.text);
		return;
	}
	// With --sudo, both psamps must arrive at the same name.
	struct task_stat parent = { 0 };
	struct stat pids = { 0 };
	process_stat_read(parent_pid, &parent);
	stat("/proc/self/ns/pid", &pids);
	format_array(plan->channel, "psamp-%ju-%d-%" PRId64, (uintmax_t)pids.st_ino, parent_pid,
		     parent.start_ns);
	add_variables(plan, path);
}

void shim_plan_fini(struct shim_plan *plan)
{
	vec_fini(&plan->environment);
	strings_fini(&plan->strings);
}
