#include "report/analysis/ownership.h"

#include <limits.h>
#include <regex.h>

#include "core/short_name.h"
#include "report/analysis/story.h"
#include "report/analysis/view.h"
#include "report/text/frame_text.h"
#include "symbolize/runtimes/origin.h"

// What one frame is, whatever its stack.
struct frame_facts {
	enum code_origin origin;
	bool is_own;
	const char *name; // as a call; NULL until it is needed
};

struct study {
	struct ownership *ownership;
	struct frame_facts *frames;
};

// /usr/src and /usr/local/bin are where images keep the user's program.
static bool is_installed(const char *path)
{
	static const char *const tops[] = { "/usr/lib",	     "/usr/bin/",
					    "/usr/sbin/",    "/usr/share/",
					    "/usr/include/", "/lib/",
					    "/lib64/",	     "/bin/",
					    "/sbin/",	     "/usr/local/cuda",
					    "/opt/rocm",     "/nix/store/",
					    "/snap/",	     "/usr/local/nvidia/" };
	static const char *const folders[] = { "-packages/", "/node_modules/", "/pkg/mod/",
					       "/opt/spack/" };
	for (size_t i = 0; i < ARRAY_SIZE(tops); i++)
		if (starts_with(path, tops[i]))
			return true;
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		if (strstr(path, folders[i]))
			return true;
	return false;
}

// An interpreter in PREFIX/bin, as conda's is, has what was installed with it in PREFIX/lib.
static void find_installed_modules(const struct profile *profile, bool *installed)
{
	table_each(module_row, module, &profile->tables[TABLE_MODULES])
		installed[module->module] = is_installed(module->path ?: "");
	size_t interpreters = 0;
	table_each(module_row, interpreter, &profile->tables[TABLE_MODULES]) {
		const char *path = interpreter->path ?: "";
		size_t length = (size_t)(path_base(path) - path);
		if (!interpreter->interpreter || length < strlen("/bin/") || interpreters++ >= 16)
			continue;
		scoped_free char *libraries =
			must_format("%.*s/lib/", (int)(length - strlen("/bin/")), path);
		table_each(module_row, module, &profile->tables[TABLE_MODULES])
			installed[module->module] |= starts_with(module->path ?: "", libraries);
	}
}

static void guess_own(const struct profile *profile, struct frame_facts *facts)
{
	size_t modules = profile->tables[TABLE_MODULES].len + 1;
	scoped_free bool *installed = must_calloc(modules, sizeof(bool));
	scoped_free bool *has_lines = must_calloc(modules, sizeof(bool));
	find_installed_modules(profile, installed);
	table_each(frame_row, frame, &profile->tables[TABLE_FRAMES]) {
		struct frame_facts *its = &facts[frame->frame];
		its->is_own &= its->origin == ORIGIN_USER && !installed[frame->module] &&
			       !is_installed(frame->file ?: "");
		has_lines[frame->module] |= its->is_own && frame->file && frame->module;
	}
	// In one module, code with no lines beside code with lines is a library that was linked in.
	table_each(frame_row, frame, &profile->tables[TABLE_FRAMES])
		facts[frame->frame].is_own &= frame->file || !has_lines[frame->module];
}

static struct frame_facts *study_frames(const struct profile *profile)
{
	struct frame_facts *facts =
		must_calloc(profile->tables[TABLE_FRAMES].len + 1, sizeof(*facts));
	bool is_static = true;
	table_each(module_row, module, &profile->tables[TABLE_MODULES])
		is_static &= !strstr(path_base(module->path ?: ""), ".so");
	table_each(frame_row, frame, &profile->tables[TABLE_FRAMES])
		facts[frame->frame] = (struct frame_facts){
			frame_origin(profile, frame, is_static),
			.is_own = frame->kind != FRAME_MARKER && frame_has_name(profile, frame) &&
				  frame->function[0] != '[' && !ends_with(frame->function, "@plt")
		};
	regex_t given;
	if (!profile->own_code ||
	    regcomp(&given, profile->own_code, REG_EXTENDED | REG_NOSUB) != 0) {
		guess_own(profile, facts);
		return facts;
	}
	table_each(frame_row, frame, &profile->tables[TABLE_FRAMES]) {
		const char *module = profile_frame_module(profile, frame);
		facts[frame->frame].is_own &=
			(frame->file && regexec(&given, frame->file, 0, NULL, 0) == 0) ||
			(module && regexec(&given, module, 0, NULL, 0) == 0);
	}
	regfree(&given);
	return facts;
}

// The C library's own names for what users know as `read` are such as __GI___libc_read.
static const char *public_name(const char *name)
{
	static const char *const prefixes[] = { "GI_", "libc_", "IO_new_", "IO_" };
	for (size_t i = 0; i < ARRAY_SIZE(prefixes) && name[0] == '_'; i++) {
		const char *rest = name + strspn(name, "_");
		name = starts_with(rest, prefixes[i]) ? rest + strlen(prefixes[i]) : name;
	}
	return name + strspn(name, "_");
}

// The C library has one of each string function for each kind of CPU, such as memset_avx2_erms.
static size_t length_without_variant(const char *name)
{
	static const char *const variants[] = { "_sse", "_ssse", "_avx", "_evex", "_erms", "_fma" };
	size_t length = strlen(name);
	for (size_t i = 0; i < ARRAY_SIZE(variants); i++)
		length = MIN(length, (size_t)((strstr(name, variants[i]) ?: name + length) - name));
	return length;
}

// A Python file's path from the folder in which imports find it; for the user's own, NULL.
static const char *import_path(const char *file)
{
	const char *packages = strstr(file, "-packages/"), *standard = strstr(file, "/python3");
	const char *slash = packages || standard ? strchr((packages ?: standard) + 1, '/') : NULL;
	return slash ? slash + 1 : NULL;
}

static const char *call_name(struct study *study, const struct frame_row *frame)
{
	struct frame_facts *facts = &study->frames[frame->frame];
	if (facts->name)
		return facts->name;
	scoped_text name = { 0 };
	const char *path =
		frame->kind == FRAME_PYTHON && frame->file ? import_path(frame->file) : NULL;
	if (path && !strchr(frame->function, '.'))
		text_printf(&name, "%.*s.", (int)strcspn(path, "/."), path);
	if (frame->kind == FRAME_NATIVE || frame->kind == FRAME_INLINE)
		short_name(&name, frame->function);
	else
		text_add(&name, frame->kind == FRAME_KERNEL ? "[kernel]" : frame->function);
	bool is_c_library = facts->origin == ORIGIN_LIBRARY && !strchr(name.at, ':');
	if (is_c_library)
		text_truncate(&name, length_without_variant(name.at));
	return facts->name = strings_intern(&study->ownership->names,
					    is_c_library ? public_name(name.at) : name.at);
}

// By the first file that it runs. A package's is named after its folder.
static const char *import_name(struct ownership *ownership, const char *file)
{
	scoped_free char *path = must_strdup(import_path(file) ?: file);
	if (starts_with(path_base(path), "__init__.") && strrchr(path, '/'))
		*strrchr(path, '/') = '\0';
	const char *base = import_path(file) ? path : path_base(path);
	scoped_free char *name = must_format("import %.*s", (int)strcspn(base, "."), base);
	for (char *slash; (slash = strchr(name, '/'));)
		*slash = '.';
	return strings_intern(&ownership->names, name);
}

static void follow_import(struct ownership *ownership, const struct stack_row *stack,
			  const struct frame_row *frame, enum code_origin origin,
			  struct charge *charge)
{
	const char *unnamed = strings_intern(&ownership->names, "import"), *before = charge->import;
	if (origin == ORIGIN_IMPORT && !charge->import) {
		charge->import = unnamed;
		charge->importer = stack->parent;
	} else if (charge->import == unnamed && frame->file &&
		   same_string(frame->function, "<module>")) {
		charge->import = import_name(ownership, frame->file);
	}
	if (charge->own && charge->call == before)
		charge->call = charge->import;
}

// Code that was made from a string belongs to whoever runs it, unless nobody does.
static bool is_generated(const struct frame_row *frame)
{
	return frame && frame->file && frame->file[0] == '<';
}

// An extension's file is such as _sqlite3.cpython-311-x86_64-linux-gnu.so.
static const char *module_as_call(struct ownership *ownership, const char *path)
{
	const char *base = path_base(path), *tag = strstr(base, ".cpython-");
	scoped_free char *name = must_format("%.*s", tag ? (int)(tag - base) : INT_MAX, base);
	return strings_intern(&ownership->names, name);
}

// Below a module with no names, memcpy says less than the module. The library that it wraps, and is
// named after, says more, and so does a public function of Python's.
static bool says_more(const struct profile *profile, const struct frame_row *frame,
		      enum code_origin origin, const char *module)
{
	if (frame->kind == FRAME_PYTHON)
		return frame_name(frame)[0] != '_';
	return origin != ORIGIN_LIBRARY ||
	       strstr(path_base(profile_frame_module(profile, frame) ?: ""),
		      module + strspn(module, "_"));
}

// A decorator's, which says less than what it wraps.
static bool is_wrapper(const struct frame_row *frame)
{
	return frame->kind == FRAME_PYTHON &&
	       (strstr(frame->function, ".<locals>.") || same_string(frame->function, "wrapper"));
}

static void charge_stack(struct study *study, const struct stack_row *stack)
{
	const struct profile *profile = study->ownership->profile;
	const struct frame_row *frame = profile_frame(profile, stack->frame);
	const struct frame_facts *facts = &study->frames[stack->frame];
	struct charge *charge = &study->ownership->stacks[stack->stack];
	*charge = study->ownership->stacks[stack->parent];
	bool is_borrowed = is_generated(frame) &&
			   (charge->import || (charge->own && !is_generated(charge->own)));
	// The frames outside a worker's birth are what its parent was doing.
	if ((facts->is_own && !is_borrowed) || facts->origin == ORIGIN_BIRTH) {
		*charge = (struct charge){ .own = facts->is_own ? frame : NULL };
		return;
	}
	if (facts->origin == ORIGIN_IMPORT || charge->import)
		follow_import(study->ownership, stack, frame, facts->origin, charge);
	if (!charge->own || charge->import || frame->kind == FRAME_MARKER ||
	    facts->origin == ORIGIN_GLUE ||
	    (charge->call &&
	     (!charge->call_is_vague || (charge->call_is_python && frame->kind != FRAME_PYTHON) ||
	      !says_more(profile, frame, facts->origin, charge->call))))
		return;
	if (frame_has_name(profile, frame)) {
		charge->call = call_name(study, frame);
		charge->call_is_vague = charge->call_is_python = is_wrapper(frame);
	} else if (!charge->call) {
		charge->call = module_as_call(study->ownership,
					      profile_frame_module(profile, frame) ?: "[unknown]");
		charge->call_is_vague = true;
	}
}

void ownership_init(struct ownership *ownership, const struct profile *profile)
{
	*ownership =
		(struct ownership){ profile,
				    .stacks = must_calloc(profile->tables[TABLE_STACKS].len + 1,
							  sizeof(struct charge)) };
	scoped_free struct frame_facts *frames = study_frames(profile);
	table_each(stack_row, stack, &profile->tables[TABLE_STACKS])
		charge_stack(&(struct study){ ownership, frames }, stack);
}

void ownership_fini(struct ownership *ownership)
{
	free(ownership->stacks);
	strings_fini(&ownership->names);
}

static int compare_lines(const void *first, const void *second)
{
	const struct line_row *a = first, *b = second;
	if (a->active_wall_ns != b->active_wall_ns)
		return COMPARE(b->active_wall_ns, a->active_wall_ns);
	return a->cpu_ns != b->cpu_ns ? COMPARE(b->cpu_ns, a->cpu_ns) : COMPARE(a->line, b->line);
}

void profile_total_lines(struct profile *profile)
{
	scoped(ownership_fini) struct ownership ownership;
	ownership_init(&ownership, profile);
	scoped_vec VEC(struct line_row) rows = { 0 };
	scoped(map_fini) struct map numbers = { 0 };
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		const struct charge *charge = &ownership.stacks[sample->stack];
		int64_t cpu_ns = view_weight_ns(profile, sample, VIEW_CPU),
			active_ns = view_weight_ns(profile, sample, VIEW_ACTIVE);
		if (!charge->own || (!cpu_ns && !active_ns))
			continue;
		bool added;
		const struct frame_row *own = charge->own;
		size_t number =
			map_number(&numbers, frame_line_key(own), (uintptr_t)charge->call, &added);
		if (added)
			vec_push(&rows, { own->file, own->line, own->function,
					  .calls_into = charge->call });
		struct line_row *row = vec_item(&rows, number - 1);
		row->cpu_ns = sum_ns(row->cpu_ns, cpu_ns);
		row->active_wall_ns = sum_ns(row->active_wall_ns, active_ns);
	}
	vec_sort(&rows, compare_lines);
	table_fini(&profile->tables[TABLE_LINES]);
	vec_each(row, &rows)
		profile_add(profile, TABLE_LINES, row);
}
