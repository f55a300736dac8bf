// libdw's own searches do not serve: clang writes no .debug_aranges, so dwfl_module_getsrc() finds
// nothing, and dwarf_getscopes() does not enter namespaces (elfutils 0.188). So units, and then
// each unit's functions, are indexed here by address.
#include "symbolize/names/lines.h"

#include <dwarf.h>
#include <sys/stat.h>

#include "core/map.h"
#include "core/text.h"
#include "symbolize/elf/image_dwfl.h"
#include "symbolize/elf/inflate.h"

enum {
	MAX_NESTING = 256
};

struct range {
	uint64_t start, end;
	Dwarf_Die die;
	size_t unit;
};

struct ranges {
	struct range *at;
	size_t len, cap;
	uint64_t discarded_end; // of the longest that the linker has dropped
};

struct unit {
	Dwarf_Die die; // has the line table
	bool indexed;
	struct ranges functions;
};

struct lines {
	struct image *inflated, *shared_image;
	struct image_dwfl handle;
	Dwarf *shared; // what dwz moved out of the file
	VEC(struct unit) units;
	struct ranges unit_ranges;
	struct strings paths;
	struct lines_flaws flaws;
};

static void add_ranges(struct ranges *ranges, Dwarf_Die *die, size_t unit)
{
	Dwarf_Addr base, start, end;
	// Linkers put code that they discard at address 0 or 1.
	for (ptrdiff_t offset = 0; (offset = dwarf_ranges(die, offset, &base, &start, &end)) > 0;)
		if (start <= 1)
			ranges->discarded_end = MAX(ranges->discarded_end, end);
		else if (end > start)
			vec_push(ranges, { start, end, *die, unit });
}

static struct range *find_range(const struct ranges *ranges, uint64_t vaddr)
{
	size_t end = vec_count_up_to(ranges, vaddr);
	for (size_t i = end; i > 0 && end - i < 8; i--)
		if (vaddr < ranges->at[i - 1].end)
			return &ranges->at[i - 1];
	return NULL;
}

// Makes a path absolute that is relative to the image's folder. The caller frees it.
static char *path_beside(const struct image *image, const char *path)
{
	if (path[0] == '/')
		return must_strdup(path);
	scoped_free char *file = image_path(image);
	return must_format("%.*s%s", (int)(path_base(file) - file), file, path);
}

static void open_shared_file(struct lines *lines, const struct image *image,
			     const struct debug_query *module)
{
	struct cursor link = image_section_bytes(image, image_section(image, ".gnu_debugaltlink"));
	const char *name = cursor_string(&link);
	if (!name)
		return;
	scoped_text id = { 0 };
	while (cursor_left(&link))
		text_printf(&id, "%02x", (unsigned)cursor_unsigned(&link, 1));
	scoped_free char *path = path_beside(image, name);
	struct debug_query query = { module->options, module->path, text_string(&id), NULL,
				     module->root_fd, path };
	struct debug_answer answer;
	debug_file_find(&query, &answer);
	lines->shared_image = answer.image;
	scoped_fd fd = answer.image ? image_reopen(answer.image) : -1;
	lines->shared = fd >= 0 ? dwarf_begin(fd, DWARF_C_READ) : NULL;
	if (lines->shared)
		elf_cntl(dwarf_getelf(lines->shared), ELF_C_FDREAD);
	lines->flaws.missing_shared_file = !lines->shared;
}

struct lines *lines_open(const struct image *image, const struct debug_query *query)
{
	struct lines *lines = must_calloc(1, sizeof(*lines));
	open_shared_file(lines, image, query);
	// Left to search for the shared file itself, libdw would take one of any build.
	bool needs_copy = lines->flaws.missing_shared_file || image_has_compressed_sections(image);
	lines->inflated = needs_copy ? inflate_sections(image) : NULL;
	if (lines->inflated || !needs_copy)
		image_dwfl_init(&lines->handle, lines->inflated ?: image);
	Dwarf_Addr bias;
	Dwarf *dwarf = dwfl_module_getdwarf(lines->handle.module, &bias);
	if (dwarf && lines->shared)
		dwarf_setalt(dwarf, lines->shared);
	Dwarf_Die die;
	int status;
	bool sound = true;
	for (Dwarf_CU *unit = NULL;
	     (status = dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &die, NULL)) == 0;) {
		sound &= dwarf_tag(&die) != 0;
		add_ranges(&lines->unit_ranges, &die, lines->units.len);
		vec_push(&lines->units, { .die = die });
	}
	vec_sort(&lines->unit_ranges, compare_leading_u64);
	// DWARF may well describe no code, as in a sanitized program that was built without -g.
	if (lines->unit_ranges.len || (sound && status > 0 && lines->units.len))
		return lines;
	lines_free(lines);
	return NULL;
}

void lines_free(struct lines *lines)
{
	if (!lines)
		return;
	vec_each(unit, &lines->units)
		vec_fini(&unit->functions);
	vec_fini(&lines->units);
	vec_fini(&lines->unit_ranges);
	strings_fini(&lines->paths);
	image_dwfl_fini(&lines->handle);
	dwarf_end(lines->shared);
	image_free(lines->shared_image);
	image_free(lines->inflated);
	free(lines);
}

static void index_functions(struct ranges *functions, Dwarf_Die *parent, int depth)
{
	Dwarf_Die die;
	for (int end = dwarf_child(parent, &die); !end && depth < MAX_NESTING;
	     end = dwarf_siblingof(&die, &die)) {
		int tag = dwarf_tag(&die);
		if (tag == DW_TAG_subprogram)
			add_ranges(functions, &die, 0);
		// g++ puts a lambda's code inside a class inside the function that defines it.
		if (tag == DW_TAG_subprogram || tag == DW_TAG_namespace || tag == DW_TAG_module ||
		    tag == DW_TAG_class_type || tag == DW_TAG_structure_type ||
		    tag == DW_TAG_union_type || tag == DW_TAG_lexical_block)
			index_functions(functions, &die, depth + 1);
	}
}

// libdw opens a unit's .dwo itself, and would block on a FIFO.
static bool split_file_is_safe(const struct lines *lines, Dwarf_Die *unit)
{
	Dwarf_Attribute attribute;
	const char *name =
		dwarf_formstring(dwarf_attr(unit, DW_AT_dwo_name, &attribute)
					 ?: dwarf_attr(unit, DW_AT_GNU_dwo_name, &attribute));
	const char *folders[] = { ".",
				  dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute))
					  ?: "." };
	for (size_t i = 0; name && i < ARRAY_SIZE(folders); i++) {
		scoped_free char *relative = name[0] == '/'
						     ? must_strdup(name)
						     : must_format("%s/%s", folders[i], name),
				 *path = path_beside(lines->handle.image, relative);
		struct stat st;
		if (stat(path, &st) == 0 && !S_ISREG(st.st_mode))
			return false;
	}
	return true;
}

static void index_unit(struct lines *lines, struct unit *unit)
{
	unit->indexed = true;
	uint8_t type = 0;
	Dwarf_Die split = { 0 };
	dwarf_cu_info(unit->die.cu, NULL, &type, NULL,
		      split_file_is_safe(lines, &unit->die) ? &split : NULL, NULL, NULL, NULL);
	bool is_split = type == DW_UT_skeleton;
	lines->flaws.missing_split_unit |= is_split && !split.addr;
	Dwarf_Lines *table;
	size_t count;
	lines->flaws.damaged_line_table |= dwarf_hasattr(&unit->die, DW_AT_stmt_list) &&
					   dwarf_getsrclines(&unit->die, &table, &count) != 0;
	index_functions(&unit->functions, is_split && split.addr ? &split : &unit->die, 0);
	vec_sort(&unit->functions, compare_leading_u64);
}

static const char *function_name(Dwarf_Die *die)
{
	static const unsigned attributes[] = { DW_AT_linkage_name, DW_AT_MIPS_linkage_name,
					       DW_AT_name };
	Dwarf_Attribute attribute;
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		const char *name =
			dwarf_formstring(dwarf_attr_integrate(die, attributes[i], &attribute));
		// glibc's internal aliases: the plain name says more.
		if (name && !(starts_with(name, "__GI_") && attributes[i] != DW_AT_name))
			return name;
	}
	return NULL;
}

// Makes a path absolute where the unit says what it is relative to.
static const char *full_path(struct lines *lines, struct unit *unit, const char *file)
{
	Dwarf_Attribute attribute;
	const char *dir = dwarf_formstring(dwarf_attr(&unit->die, DW_AT_comp_dir, &attribute));
	if (!file || file[0] == '/' || !dir || dir[0] != '/')
		return file;
	scoped_free char *path =
		must_format("%s/%s", dir, file + (starts_with(file, "./") ? 2 : 0));
	return strings_intern(&lines->paths, path);
}

static void set_call_site(struct lines *lines, struct unit *unit, Dwarf_Die *inlined,
			  struct source_frame *caller)
{
	Dwarf_Attribute attribute;
	Dwarf_Word file, line;
	Dwarf_Files *files;
	if (dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file) == 0 &&
	    dwarf_getsrcfiles(&unit->die, &files, NULL) == 0)
		caller->file = full_path(lines, unit, dwarf_filesrc(files, file, NULL, NULL));
	if (dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &attribute), &line) == 0)
		caller->line = (int)MIN(line, INT_MAX);
}

// Moves *scope to its child scope that holds vaddr.
static bool enter_scope(Dwarf_Die *scope, uint64_t vaddr)
{
	Dwarf_Die die;
	for (int end = dwarf_child(scope, &die); !end; end = dwarf_siblingof(&die, &die)) {
		int tag = dwarf_tag(&die);
		if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block) &&
		    dwarf_haspc(&die, vaddr) > 0) {
			*scope = die;
			return true;
		}
	}
	return false;
}

void lines_find(struct lines *lines, uint64_t vaddr, struct source_frames *out)
{
	out->len = 0;
	const struct range *range = find_range(&lines->unit_ranges, vaddr);
	if (!range)
		return;
	struct unit *unit = &lines->units.at[range->unit];
	if (!unit->indexed)
		index_unit(lines, unit);
	struct range *function = find_range(&unit->functions, vaddr);
	vec_push(out, { .function = function ? function_name(&function->die) : NULL });
	Dwarf_Die scope = function ? function->die : (Dwarf_Die){ 0 };
	for (int depth = 0; function && depth < MAX_NESTING && enter_scope(&scope, vaddr);
	     depth++) {
		if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
			continue;
		set_call_site(lines, unit, &scope, &vec_last(out));
		vec_push(out, { .function = function_name(&scope) });
	}
	// libdw sorts the rows of discarded code in among the others, where it overlaps them.
	Dwarf_Line *line =
		vaddr < unit->functions.discarded_end ? NULL : dwarf_getsrc_die(&unit->die, vaddr);
	if (line) {
		vec_last(out).file = full_path(lines, unit, dwarf_linesrc(line, NULL, NULL));
		dwarf_lineno(line, &vec_last(out).line);
	}
}

void lines_find_scopes(struct lines *lines, uint64_t vaddr, struct scopes *out)
{
	out->len = 0;
	scoped_vec struct source_frames frames = { 0 };
	lines_find(lines, vaddr, &frames);
	const struct range *unit = find_range(&lines->unit_ranges, vaddr);
	const struct range *function =
		unit ? find_range(&lines->units.at[unit->unit].functions, vaddr) : NULL;
	if (!function || !frames.len)
		return;
	struct scope scope = { function->die, 0, frames.at[0].file, frames.at[0].line };
	for (size_t calls = 0; out->len < MAX_NESTING;) {
		vec_push(out, scope);
		if (!enter_scope(&scope.die, vaddr))
			return;
		if (dwarf_tag(&scope.die) == DW_TAG_inlined_subroutine && ++calls < frames.len) {
			scope.function = out->len;
			scope.file = frames.at[calls].file;
			scope.line = frames.at[calls].line;
		}
	}
}

bool lines_unit(const struct lines *lines, size_t index, Dwarf_Die *unit)
{
	if (index < lines->units.len)
		*unit = lines->units.at[index].die;
	return index < lines->units.len;
}

struct lines_flaws lines_flaws(const struct lines *lines)
{
	return lines->flaws;
}
