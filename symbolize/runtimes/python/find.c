// Tells an interpreter by what its file holds, whatever the file is called.
#include <ctype.h>

#include "symbolize/runtimes/python/objects.h"

// An executable that exports nothing is searched only if that takes about a millisecond.
#define MAX_SEARCHED_BYTES (16 * MIB)
#define SEARCH_AGAIN_NS (50 * MILLISECOND)

// What has been learnt of a file.
struct signs {
	bool examined, is_python;
	int minor;		// 0 if only the running interpreter can tell
	uint64_t runtime_vaddr; // 0 if it has to be searched for
};

static struct signs *signs_of(struct module *module)
{
	static const struct part part = { .size = sizeof(struct signs) };
	return module_part(module, &part);
}

// Every build holds the suffix of its extension modules, such as
// ".cpython-311-x86_64-linux-gnu.so".
static int minor_by_suffix(struct cursor bytes)
{
	static const char prefix[] = ".cpython-3";
	int minor = 0;
	const uint8_t *at =
		bytes.size ? memmem(bytes.bytes, bytes.size, prefix, strlen(prefix)) : NULL;
	struct cursor digits = { bytes.bytes, bytes.size,
				 at ? (size_t)(at - bytes.bytes) + strlen(prefix) : bytes.size,
				 false };
	for (int c; minor < 100 && isdigit(c = (int)cursor_unsigned(&digits, 1));)
		minor = 10 * minor + c - '0';
	image_forget(bytes);
	return minor;
}

static struct cursor constants_of(const struct image *image)
{
	return image->section_count ? image_section_bytes(image, image_section(image, ".rodata"))
				    : image_range(image, 0, image->size);
}

// .PyRuntime is there from 3.10, and Py_Version from 3.11.
static void examine(struct module *module)
{
	const struct image *image = module_image(module);
	struct signs *signs = signs_of(module);
	const Elf64_Shdr *section = image_section(image, ".PyRuntime");
	struct cursor constants = constants_of(image);
	signs->runtime_vaddr =
		section ? section->sh_addr : image_exported_symbol(image, "_PyRuntime");
	signs->is_python = signs->runtime_vaddr;
	if (signs->is_python) {
		uint64_t vaddr = image_exported_symbol(image, "Py_Version");
		struct cursor version = image_at_vaddr(image, vaddr);
		signs->minor = vaddr ? (int)(cursor_unsigned(&version, 4) >> 16 & 0xff)
				     : minor_by_suffix(constants);
		return;
	}
	bool is_program = image->header.e_type == ET_EXEC ||
			  (image_segment(image, PT_INTERP) &&
			   !starts_with(path_base(module_path(module)), "libc."));
	// Python's own tables of types take more than this.
	bool has_room = image_section_bytes(image, image_section(image, ".data")).size > 64 * KIB;
	if (is_program && has_room && constants.bytes && constants.size <= MAX_SEARCHED_BYTES &&
	    (signs->minor = minor_by_suffix(constants)))
		signs->is_python =
			memmem(constants.bytes, constants.size, "Fatal Python error", 18);
}

static bool choose_layout(struct python *python, struct error *why)
{
	uint64_t table[256] = { 0 };
	int minor = signs_of(python->module)->minor;
	bool has_table = peek(python, python->runtime, table, sizeof(table)) &&
			 memcmp(table, "xdebugpy", 8) == 0;
	// The table's own layout is settled only with the release candidates.
	bool is_early = has_table && (table[1] & 0xf0) < 0xc0;
	minor = has_table ? (int)(table[1] >> 16 & 0xff) : minor;
	if (!is_early &&
	    python_layout_of(minor, has_table && table[2],
			     cursor_over(table, has_table ? sizeof(table) : 0), &python->at))
		return true;
	scoped_free char *version =
		minor ? must_format("%sCPython 3.%d", is_early ? "a prerelease of " : "", minor)
		      : must_strdup("an unknown CPython");
	return fail(why, 0, "%s is %s, and psamp reads 3.8 to 3.15, so it shows only native frames",
		    module_path(python->module), version);
}

static struct python *open_interpreter(struct space *space, const struct mapping *mapping,
				       struct error *why)
{
	struct module *module = mapping->module;
	struct python *python = must_calloc(1, sizeof(*python));
	python->cache.memory = &space->source.memory;
	python->space = space;
	python->module = module;
	python->bias = mapping->bias;
	python->runtime = signs_of(module)->runtime_vaddr
				  ? mapping->bias + signs_of(module)->runtime_vaddr
				  : 0;
	if (!choose_layout(python, why)) {
		python_free(python);
		return NULL;
	}
	char name[32];
	format_array(name, "cpython-3.%d%s", python->at.minor, python->at.free_threaded ? "t" : "");
	module_set_interpreter(module, name);
	return python;
}

// A file can be mapped twice, so the mapping that counts is one whose code has been seen to run.
struct python *python_find(struct space *space, size_t *checked, struct error *why)
{
	while (*checked < space->held.len) {
		struct module *module = space->held.at[(*checked)++];
		if (module_image(module) && !signs_of(module)->examined)
			examine(module);
		signs_of(module)->examined = true;
		for (size_t i = 0; signs_of(module)->is_python && i < space->mappings.len; i++)
			if (space->mappings.at[i].module == module)
				return open_interpreter(space, &space->mappings.at[i], why);
	}
	return NULL;
}

void python_bind_candidates(struct space *space)
{
	space_refresh(space);
	bool is_first = true;
	vec_each(mapping, &space->mappings) {
		if (!mapping->executable)
			continue;
		// Text that has been remapped shows its file only in the mapping after it.
		const struct mapping *next =
			mapping < &vec_last(&space->mappings) ? mapping + 1 : mapping;
		if (is_first || starts_with(path_base(mapping->path), "libpython") ||
		    starts_with(path_base(next->path), "libpython"))
			is_first &= module_is_jit(space_known_code(space, mapping->start)->module);
	}
}

// The first interpreter is the main one, and its first thread points back at it.
static bool is_runtime(struct python *python, const uint64_t heads[2])
{
	return heads[0] && heads[0] == heads[1] &&
	       peek_word(python, peek_word(python, heads[0], python->at.interpreter_threads),
			 python->at.thread_interpreter) == heads[0];
}

void python_search_runtime(struct python *python)
{
	const struct image *image = module_image(python->module);
	const Elf64_Shdr *data = image_section(image, ".data");
	if (!data || now_ns() < python->next_search_ns)
		return;
	python->next_search_ns = now_ns() + SEARCH_AGAIN_NS;
	uint64_t start = python->bias + data->sh_addr;
	size_t size = MIN(image->high_vaddr - data->sh_addr, MAX_SEARCHED_BYTES);
	scoped_free uint64_t *words = must_malloc(size);
	size = memory_read_some(&python->space->source.memory, start, words, size);
	for (size_t i = 0; i + 1 < size / 8 && !python->runtime; i++)
		if (is_runtime(python, words + i))
			python->runtime = start + 8 * i - (uint64_t)python->at.runtime_interpreters;
}

void python_free(struct python *python)
{
	if (!python)
		return;
	vec_fini(&python->states);
	vec_fini(&python->gils);
	vec_fini(&python->seen_code);
	map_fini(&python->seen_code_numbers);
	map_fini(&python->call_numbers);
	vec_fini(&python->call_names);
	text_fini(&python->scratch);
	memory_cache_fini(&python->cache);
	free(python);
}
