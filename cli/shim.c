#include "cli/shim.h"

#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#include "cli/own_files.h"
#include "cli/terminal.h"
#include "gpu/shim/ring.h"
#include "sampler/proc/procfs.h"

static char *find_library(const char *name, const char *loss, const char *headers,
			  struct error *err)
{
	static const char *const places[] = { "", "../lib/psamp/" };
	scoped_free char *folder = own_folder();
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		scoped_free char *path = must_format("%s%s%s", folder, places[i], name);
		if (access(path, R_OK) == 0)
			return realpath(path, NULL);
	}
	error_set(
		err, 0,
		"%s is neither in %s nor in its ../lib/psamp, so %s recorded; `make install` puts it there if %s headers are installed",
		name, folder, loss, headers);
	return NULL;
}

char *shim_find(struct error *err)
{
	return find_library("libpsamp-shim.so", "no kernels are", "ROCm's", err);
}

static char *layer_find(struct error *err)
{
	char *path = find_library("libpsamp-opencl.so", "OpenCL is not", "OpenCL's", err);
	if (!path || !strchr(path, ':'))
		return path;
	error_set(
		err, 0,
		"OPENCL_LAYERS cannot name %s, so OpenCL is not recorded; move psamp to a path without a colon",
		path);
	free(path);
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

static void add_shim(struct shim_plan *plan, const char *path)
{
	// The runtime splits its list at spaces, and takes a backslash as an escape.
	scoped_text escaped = { 0 };
	for (const char *at = path; *at; at++)
		text_printf(&escaped, "%s%c", strchr(" \"\\", *at) ? "\\" : "", *at);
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
	bool is_asked_for = settings->rate_hz || settings->trace.apis & API_HIP;
	bool wants_shim = settings->gpu == GPU_ON || (settings->gpu == GPU_AUTO && is_asked_for &&
						      access("/dev/kfd", F_OK) == 0);
	struct error err;
	scoped_free char *shim = wants_shim ? shim_find(&err) : NULL;
	if (wants_shim && !shim && !settings->elevated)
		say("%s", err.text);
	bool wants_layer = settings->trace.apis & API_OPENCL;
	scoped_free char *layer = wants_layer ? layer_find(&err) : NULL;
	if (wants_layer && !layer && !settings->elevated)
		say("%s", err.text);
	plan->has_shim = shim;
	plan->has_layer = layer;
	if (!shim && !layer)
		return;
	// With --sudo, both psamps must arrive at the same name.
	struct task_stat parent = { 0 };
	struct stat pids = { 0 };
	process_stat_read(parent_pid, &parent);
	stat("/proc/self/ns/pid", &pids);
	format_array(plan->channel, "psamp-%ju-%d-%" PRId64, (uintmax_t)pids.st_ino, parent_pid,
		     parent.start_ns);
	set(plan, CHANNEL_VARIABLE, NULL, plan->channel);
	if (shim)
		add_shim(plan, shim);
	if (layer)
		set(plan, "OPENCL_LAYERS", ":", layer);
}

void shim_plan_fini(struct shim_plan *plan)
{
	vec_fini(&plan->environment);
	strings_fini(&plan->strings);
}
