#include "symbolize/runtimes/go/tables.h"

#include "symbolize/runtimes/frames.h"

#define MAGIC_1_18 0xfffffff0U
#define MAGIC_1_20 0xfffffff1U

// The words of the module's descriptor. From 1.20 on, the last two come two words later.
enum {
	MODULE_HEADER = 0,
	MODULE_NAMES = 1,
	MODULE_TEXT = 22,
	MODULE_DATA = 26,
	MODULE_BSS = 28,
	MODULE_TYPES = 35,
	MODULE_FUNCTION_DATA = 38,
	MODULE_WORDS = 41,
};

// Offsets in a function's record. The last two come four bytes later from 1.20 on.
enum {
	RECORD_NAME_AT = 4,
	RECORD_FRAME_SIZES = 16,
	RECORD_FILES = 20,
	RECORD_LINES = 24,
	RECORD_TABLE_COUNT = 28,
	RECORD_UNIT = 32,
	RECORD_FLAGS = 37,
	RECORD_TABLES = 40,
};

enum {
	MAX_HEADER_BYTES = 256,
	INLINE_INDEX_TABLE = 2,
	INLINE_TREE_DATA = 3,
	FLAG_TOP_FRAME = 1,
};

bool go_made(const struct image *image)
{
	return image_section(image, ".go.buildinfo") || image_section(image, ".gopclntab");
}

static uint64_t number_at(struct cursor bytes, uint64_t offset, size_t size)
{
	bytes.offset = offset;
	return cursor_unsigned(&bytes, size);
}

static const char *string_at(struct cursor bytes, uint64_t offset)
{
	bytes.offset = offset;
	return cursor_string(&bytes);
}

static bool read_module(const struct image *image, const uint64_t words[MODULE_WORDS],
			struct go_tables *tables)
{
	uint64_t start = words[MODULE_HEADER];
	struct cursor header = image_at_vaddr(image, start);
	uint64_t magic = number_at(header, 0, 4);
	if ((magic != MAGIC_1_18 && magic != MAGIC_1_20) ||
	    start + number_at(header, 32, 8) != words[MODULE_NAMES])
		return false;
	size_t later = magic == MAGIC_1_20 ? 2 : 0;
	*tables = (struct go_tables){
		.image = image,
		.names = image_at_vaddr(image, words[MODULE_NAMES]),
		.units = image_at_vaddr(image, start + number_at(header, 40, 8)),
		.files = image_at_vaddr(image, start + number_at(header, 48, 8)),
		.values = image_at_vaddr(image, start + number_at(header, 56, 8)),
		.functions = image_at_vaddr(image, start + number_at(header, 64, 8)),
		.function_count = number_at(header, 8, 8),
		.text = words[MODULE_TEXT],
		.function_data = words[MODULE_FUNCTION_DATA + later],
		.has_start_lines = later,
		.data = { words[MODULE_DATA], words[MODULE_DATA + 1] },
		.bss = { words[MODULE_BSS], words[MODULE_BSS + 1] },
		.types = { words[MODULE_TYPES + later], words[MODULE_TYPES + later + 1] },
	};
	// A later release may keep the magic number and move these.
	return tables->function_count < tables->functions.size / 8 &&
	       tables->types.start < tables->types.end &&
	       tables->types.end - tables->types.start <=
		       image_at_vaddr(image, tables->types.start).size &&
	       image_at_vaddr(image, tables->function_data).size;
}

// The descriptor starts with a pointer to the header, and one to the names just after that.
static bool search_data(const struct image *image, struct cursor data, struct go_tables *tables)
{
	uint64_t words[MODULE_WORDS];
	for (size_t at = 0; at + sizeof(words) <= data.size; at += sizeof(*words)) {
		if (number_at(data, at + 8, 8) - number_at(data, at, 8) - 1 >= MAX_HEADER_BYTES)
			continue;
		memcpy(words, data.bytes + at, sizeof(words));
		if (read_module(image, words, tables))
			return true;
	}
	return false;
}

// lld leaves the pointers of a position-independent file to the loader.
static bool search_relocated(const struct image *image, const Elf64_Phdr *segment,
			     struct go_tables *tables)
{
	struct cursor data = image_range(image, segment->p_offset, segment->p_filesz),
		      relocations = image_section_bytes(image, image_section(image, ".rela.dyn"));
	if (data.size < sizeof(uint64_t) || !relocations.size)
		return false;
	scoped_free uint8_t *copy = memcpy(must_malloc(data.size), data.bytes, data.size);
	for (const uint8_t *next; (next = cursor_take(&relocations, sizeof(Elf64_Rela)));) {
		Elf64_Rela each;
		memcpy(&each, next, sizeof(each));
		uint64_t offset = each.r_offset - segment->p_vaddr;
		if (ELF64_R_TYPE(each.r_info) == R_X86_64_RELATIVE &&
		    offset <= data.size - sizeof(each.r_addend))
			memcpy(copy + offset, &each.r_addend, sizeof(each.r_addend));
	}
	return search_data(image, cursor_over(copy, data.size), tables);
}

static void *open_tables(const struct image *image)
{
	struct go_tables tables;
	for (size_t i = go_made(image) ? image->segment_count : 0; i--;) {
		const Elf64_Phdr *segment = &image->segments[i];
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_W &&
		    (search_data(image, image_range(image, segment->p_offset, segment->p_filesz),
				 &tables) ||
		     search_relocated(image, segment, &tables)))
			return memcpy(must_malloc(sizeof(tables)), &tables, sizeof(tables));
	}
	return NULL;
}

static uint64_t start_of(const struct go_tables *tables, uint64_t index)
{
	return tables->text + number_at(tables->functions, 8 * index, 4);
}

static struct go_function function_numbered(const struct go_tables *tables, uint64_t index)
{
	uint64_t offset = number_at(tables->functions, 8 * index + 4, 4);
	struct cursor record = offset < tables->functions.size
				       ? cursor_over(tables->functions.bytes + offset,
						     tables->functions.size - offset)
				       : cursor_over(NULL, 0);
	return (struct go_function){ string_at(tables->names, number_at(record, RECORD_NAME_AT, 4))
					     ?: "",
				     start_of(tables, index), start_of(tables, index + 1), record };
}

bool go_function_at(const struct go_tables *tables, uint64_t vaddr, struct go_function *found)
{
	uint64_t low = 0, high = tables->function_count;
	if (vaddr < start_of(tables, low) || vaddr >= start_of(tables, high))
		return false;
	while (high - low > 1) {
		uint64_t middle = (low + high) / 2;
		*(start_of(tables, middle) <= vaddr ? &low : &high) = middle;
	}
	*found = function_numbered(tables, low);
	// C code that Go's linker has placed among its own has a record, with nothing in it.
	return *found->name && number_at(found->record, RECORD_FRAME_SIZES, 4);
}

bool go_function_named(const struct go_tables *tables, const char *name, struct go_function *found)
{
	for (uint64_t index = 0; index < tables->function_count; index++)
		if (same_string((*found = function_numbered(tables, index)).name, name))
			return true;
	return false;
}

// A table is a run of changes to the value, each with the bytes of code for which it then holds.
// Gives -1 for an address that it does not cover.
static int32_t value_at(const struct go_tables *tables, const struct go_function *function,
			size_t field, uint64_t vaddr)
{
	struct cursor steps = tables->values;
	steps.offset = number_at(function->record, field, 4);
	uint32_t value = UINT32_MAX;
	for (uint64_t end = function->start; steps.offset && !steps.failed;) {
		uint32_t change = (uint32_t)cursor_uleb(&steps);
		if (!change && end != function->start)
			break;
		value += change >> 1 ^ -(change & 1);
		uint64_t length = cursor_uleb(&steps);
		if (!length)
			break;
		if (vaddr < (end += length))
			return (int32_t)value;
	}
	return -1;
}

static struct go_place place_at(const struct go_tables *tables, const struct go_function *function,
				uint64_t vaddr, const char *name)
{
	int32_t file = value_at(tables, function, RECORD_FILES, vaddr);
	uint64_t index = number_at(function->record, RECORD_UNIT, 4) + (uint32_t)file;
	return (struct go_place){
		name ?: "[inlined]",
		file < 0 ? NULL : string_at(tables->files, number_at(tables->units, 4 * index, 4)),
		value_at(tables, function, RECORD_LINES, vaddr)
	};
}

size_t go_places_at(const struct go_tables *tables, uint64_t vaddr,
		    struct go_place places[MAX_GO_PLACES])
{
	struct go_function function;
	if (!go_function_at(tables, vaddr, &function))
		return 0;
	bool is_new = tables->has_start_lines;
	size_t first = RECORD_TABLES + 4 * (size_t)is_new, count = 0,
	       table_count = number_at(function.record, RECORD_TABLE_COUNT, 4);
	uint64_t tree_offset =
		number_at(function.record, first + 4 * (table_count + INLINE_TREE_DATA), 4);
	struct cursor tree = image_at_vaddr(tables->image, tables->function_data + tree_offset);
	for (int32_t index;
	     table_count > INLINE_INDEX_TABLE && count < MAX_GO_PLACES - 1 &&
	     (index = value_at(tables, &function, first + 4 * (size_t)INLINE_INDEX_TABLE, vaddr)) >=
		     0;) {
		// A call has its function's name, and an address that stands for its place.
		uint64_t name = is_new ? 16 * (uint64_t)index + 4 : 20 * (uint64_t)index + 12;
		places[count++] = place_at(tables, &function, vaddr,
					   string_at(tables->names, number_at(tree, name, 4)));
		vaddr = function.start + number_at(tree, name + 4, 4);
	}
	places[count] = place_at(tables, &function, vaddr, function.name);
	return count + 1;
}

static bool find_symbol(const void *tables, uint64_t vaddr, struct symbol *found)
{
	struct go_function function;
	if (!go_function_at(tables, vaddr, &function))
		return false;
	*found = (struct symbol){ function.name, function.start,
				  .size = function.end - function.start };
	return true;
}

static bool find_rule(const void *state, uint64_t vaddr, struct rule *rule)
{
	const struct go_tables *tables = state;
	struct go_function function;
	int32_t size = go_function_at(tables, vaddr, &function)
			       ? value_at(tables, &function, RECORD_FRAME_SIZES, vaddr)
			       : -1;
	if (size < 0 || size > INT32_MAX - 8)
		return false;
	uint64_t flags =
		number_at(function.record, RECORD_FLAGS + 4 * (size_t)tables->has_start_lines, 1);
	// Beyond a signal handler comes the kernel's frame, which Go itself does not read.
	bool is_top = flags & FLAG_TOP_FRAME && !same_string(function.name, "runtime.sigtramp");
	*rule = (struct rule){
		.kind = is_top ? RULE_OUTERMOST : RULE_PLAIN,
		.cfa_register = DWARF_SP,
		.cfa_offset = size + 8,
		.saved_at = { size ? -16 : 0 },
		.interrupts = symbol_is_among(function.name,
					      NAMES("runtime.asyncPreempt", "runtime.sigpanic")),
		.may_switch = symbol_is_among(
			function.name, NAMES("runtime.systemstack", "runtime.morestack",
					     "runtime.mcall", "runtime.asmcgocall",
					     "runtime.nanotime1", "runtime.walltime", "time.now")),
		.function_start = function.start,
		.function_end = function.end,
	};
	return true;
}

// As Go prints it: "main.first[...]", whatever the types.
static const char *intern_function(struct strings *strings, const char *name)
{
	const char *opening = strchr(name, '['), *closing = strrchr(name, ']');
	if (!opening || closing < opening)
		return strings_intern(strings, name);
	scoped_free char *brief = must_format("%.*s[...%s", (int)(opening - name), name, closing);
	return strings_intern(strings, brief);
}

static bool add_names(const void *tables, uint64_t vaddr, struct strings *strings,
		      struct name_list *names)
{
	struct go_place places[MAX_GO_PLACES];
	size_t count = go_places_at(tables, vaddr, places);
	for (size_t i = count; i--;)
		vec_push(names, { .depth = (int64_t)names->len,
				  .kind = i + 1 == count ? FRAME_NATIVE : FRAME_INLINE,
				  .function = intern_function(strings, places[i].function),
				  .file = strings_intern(strings, places[i].file),
				  .line = places[i].line > 0 ? places[i].line : UNKNOWN });
	return count;
}

const struct table_reader go_table_reader = { "gopclntab", open_tables, find_symbol, find_rule,
					      add_names };
