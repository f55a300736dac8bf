// The functions and lines of the script that a sleeping bash is in. It keeps them in three arrays
// for the script's own use, and exports its variables for loadable builtins.
#include "symbolize/runtimes/frames.h"
#include "symbolize/runtimes/sites.h"

enum {
	MAX_BUCKETS = 4096,
	MAX_VARIABLES = 4096,
	MAX_DEPTH = 64,
	MAX_TEXT_BYTES = 512,
	LIBC_FRAMES = 8,   // inside bash's own
	TABLE_OFFSET = 32, // in a scope of variables
};

enum array {
	FUNCTIONS,
	SOURCES,
	CALL_LINES,
	ARRAY_COUNT
};

struct shell {
	bool is_searched;
	uint64_t line_number; // these are addresses
	uint64_t variables[ARRAY_COUNT];
};

// Of a table's bucket. A variable starts with its name and its value.
struct entry {
	uint64_t next, name, variable;
};

// An array is a ring of these, whose head has the index -1.
struct element {
	int64_t index;
	uint64_t value, next;
};

static uint64_t word_at(const struct thread_view *thread, uint64_t address)
{
	uint64_t word = 0;
	return view_read(thread, address, &word, sizeof(word)) ? word : 0;
}

static void read_text(const struct thread_view *thread, uint64_t address, char *text, size_t size)
{
	text[memory_read_some(&thread->process->space->source.memory, address, text, size - 1)] =
		'\0';
}

static void find_variables(const struct thread_view *thread, uint64_t table, struct shell *shell)
{
	static const char *const names[ARRAY_COUNT] = { "FUNCNAME", "BASH_SOURCE", "BASH_LINENO" };
	size_t count = MIN((uint32_t)word_at(thread, table + 8), MAX_BUCKETS), left = MAX_VARIABLES;
	scoped_free uint64_t *buckets = must_calloc(count + 1, sizeof(*buckets));
	if (!view_read(thread, word_at(thread, table), buckets, count * sizeof(*buckets)))
		return;
	for (size_t i = 0; i < count; i++) {
		struct entry entry = { .next = buckets[i] };
		for (; entry.next && left && view_read(thread, entry.next, &entry, sizeof(entry));
		     left--) {
			char name[16];
			read_text(thread, entry.name, name, sizeof(name));
			for (enum array array = 0; array < ARRAY_COUNT; array++)
				if (same_string(name, names[array]))
					shell->variables[array] = entry.variable;
		}
	}
}

static const struct shell *shell_of(const struct thread_view *thread, struct module *module)
{
	static const struct part part = { .size = sizeof(struct shell) };
	struct shell *shell = part_of(&thread->process->parts, &part);
	if (shell->is_searched || !module_image(module))
		return shell;
	uint64_t bias = 0, line = image_exported_symbol(module_image(module), "line_number"),
		 scope = image_exported_symbol(module_image(module), "global_variables");
	vec_each(mapping, &thread->process->space->mappings)
		bias = mapping->module == module ? mapping->bias : bias;
	shell->line_number = line + bias;
	if (line && scope)
		find_variables(thread,
			       word_at(thread, word_at(thread, scope + bias) + TABLE_OFFSET),
			       shell);
	// It makes them as it starts.
	shell->is_searched = !line || !scope || shell->variables[CALL_LINES];
	return shell;
}

// Releases differ in where the array has its head.
static struct element head_of(const struct thread_view *thread, uint64_t variable)
{
	uint64_t fields[5] = { 0 };
	struct element head;
	view_read(thread, word_at(thread, variable + 8), fields, sizeof(fields));
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (fields[i] >= PAGE_BYTES && view_read(thread, fields[i], &head, sizeof(head)) &&
		    head.index == -1)
			return head;
	return (struct element){ 0 };
}

static bool next_text(const struct thread_view *thread, struct element *element,
		      char text[MAX_TEXT_BYTES])
{
	if (!view_read(thread, element->next, element, sizeof(*element)) || element->index < 0)
		return false;
	read_text(thread, element->value, text, MAX_TEXT_BYTES);
	return true;
}

// Each function was called on its own entry's line, which is in the next entry's file.
static size_t read_frames(const struct thread_view *thread, const struct shell *shell,
			  struct frame frames[MAX_DEPTH])
{
	struct source_sites *sites = source_sites_of(thread->process);
	struct element at[ARRAY_COUNT];
	char texts[ARRAY_COUNT][MAX_TEXT_BYTES];
	for (enum array array = 0; array < ARRAY_COUNT; array++)
		at[array] = head_of(thread, shell->variables[array]);
	size_t count = 0;
	for (int line = (int)word_at(thread, shell->line_number); count < MAX_DEPTH;
	     line = (int)strtol(texts[CALL_LINES], NULL, 10)) {
		for (enum array array = 0; array < ARRAY_COUNT; array++)
			if (!next_text(thread, &at[array], texts[array]))
				return count;
		struct source_site site = { FRAME_SHELL,
					    strings_intern(&sites->strings, texts[FUNCTIONS]),
					    strings_intern(&sites->strings, texts[SOURCES]),
					    MAX(line, 0) };
		frames[count++] = (struct frame){
			.address = (uintptr_t)(source_sites_find(sites, site)
						       ?: source_sites_add(sites, site))
		};
	}
	return count;
}

// They go between the call in which it sleeps and its own frames.
static bool add_frames(struct thread_view *thread, struct thread_copy *copy,
		       struct backtrace *backtrace)
{
	size_t depth = 0, reach = copy->is_asleep ? MIN(backtrace->frames.len, LIBC_FRAMES) : 0;
	while (depth < reach && !frame_is_in_file(backtrace->frames.at[depth], "bash"))
		depth++;
	const struct shell *shell =
		depth < reach ? shell_of(thread, backtrace->frames.at[depth].module) : NULL;
	if (!shell || !shell->variables[CALL_LINES])
		return false;
	struct frame frames[MAX_DEPTH];
	size_t count = read_frames(thread, shell, frames), native = backtrace->frames.len;
	vec_extend(&backtrace->frames, native + count);
	memmove(backtrace->frames.at + depth + count, backtrace->frames.at + depth,
		(native - depth) * sizeof(*frames));
	memcpy(backtrace->frames.at + depth, frames, count * sizeof(*frames));
	return false;
}

static enum code_origin origin_of(const struct stored_frame *frame)
{
	return same_string(frame->module_name, "bash") ? ORIGIN_LIBRARY : ORIGIN_USER;
}

const struct runtime bash_runtime = { "bash",
				      .frames = &(const struct frame_reader){ .add = add_frames },
				      .origin_of = origin_of };
