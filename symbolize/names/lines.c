// libdw's own searches do not serve: clang writes no .debug_aranges, so dwfl_module_getsrc() finds
// nothing, and dwarf_getscopes() does not enter namespaces (elfutils 0.188). So units, and then
// each unit's functions, are indexed here by address.
#include "symbolize/names/lines.h"

#include <dwarf.h>
#include <gelf.h>
#include <sys/stat.h>

#include "core/map.h"
#include "core/text.h"
#include "symbolize/elf/image_dwfl.h"
#include "symbolize/elf/inflate.h"
#include "symbolize/names/aranges.h"
#include "symbolize/names/entry_walk.h"
#include "symbolize/names/line_program.h"

enum {
	MAX_NESTING = 256,
	MAX_OVERLAPS = 8, // so many ranges are tried, back from the last that starts in time
};

struct range {
	uint64_t start, end;
	Dwarf_Die die;
};

struct ranges {
	struct range *at;
	size_t len, cap;
	uint64_t discarded_end; // of the longest that the linker has dropped
};

// One that has been looked into.
struct unit {
	struct line_program *program; // NULL if it has none
	struct ranges functions;
};

struct lines {
	struct image *inflated, *shared_image;
	struct image_dwfl handle;
	Dwarf *dwarf, *shared; // the second is what dwz moved out of the file
	struct line_sections sections;
	struct aranges aranges;
	// All units are visited only when .debug_aranges does not know an address.
	bool has_visited;
	VEC(Dwarf_Die) visited;
	struct ranges unit_ranges;
	struct map unit_numbers; // from the address of a unit's entry
	VEC(struct unit) units;
	struct lines_flaws flaws;
};

static void add_ranges(struct ranges *ranges, Dwarf_Die *die)
{
	Dwarf_Addr base, start, end;
	// Linkers put code that they discard at address 0 or 1.
	for (ptrdiff_t offset = 0; (offset = dwarf_ranges(die, offset, &base, &start, &end)) > 0;)
		if (start <= 1)
			ranges->discarded_end = MAX(ranges->discarded_end, end);
		else if (end > start)
			vec_push(ranges, { start, end, *die });
}

static struct range *find_range(const struct ranges *ranges, uint64_t vaddr)
{
	size_t end = vec_count_up_to(ranges, vaddr);
	for (size_t i = end; i > 0 && end - i < MAX_OVERLAPS; i--)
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

// libdw's copy of it, which it has inflated if it is a .zdebug one.
static struct cursor section_bytes(Dwarf *dwarf, const char *suffix)
{
	Elf *elf = dwarf_getelf(dwarf);
	size_t names;
	if (!elf || elf_getshdrstrndx(elf, &names) != 0)
		return cursor_over(NULL, 0);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		const char *name = gelf_getshdr(section, &header) && header.sh_type != SHT_NOBITS
					   ? elf_strptr(elf, names, header.sh_name)
					   : NULL;
		if (!name || !(starts_with(name, ".debug_") || starts_with(name, ".zdebug_")) ||
		    strcmp(strchr(name, '_') + 1, suffix) != 0)
			continue;
		Elf_Data *data = elf_getdata(section, NULL);
		if (data && data->d_buf)
			return cursor_over(data->d_buf, data->d_size);
	}
	return cursor_over(NULL, 0);
}

static void visit_units(struct lines *lines)
{
	if (lines->has_visited)
		return;
	lines->has_visited = true;
	Dwarf_Die die;
	int status;
	bool sound = true;
	for (Dwarf_CU *unit = NULL;
	     (status = dwarf_get_units(lines->dwarf, unit, &unit, NULL, NULL, &die, NULL)) == 0;) {
		sound &= dwarf_tag(&die) != 0;
		add_ranges(&lines->unit_ranges, &die);
		vec_push(&lines->visited, die);
	}
	vec_sort(&lines->unit_ranges, compare_leading_u64);
	// DWARF may well describe no code, as in a sanitized program that was built without -g.
	lines->flaws.unreadable =
		!lines->unit_ranges.len && !(sound && status > 0 && lines->visited.len);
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
	Dwarf *dwarf = lines->dwarf = dwfl_module_getdwarf(lines->handle.module, &bias);
	if (!dwarf) {
		lines_free(lines);
		return NULL;
	}
	if (lines->shared)
		dwarf_setalt(dwarf, lines->shared);
	lines->sections = (struct line_sections){ section_bytes(dwarf, "line"),
						  section_bytes(dwarf, "line_str"),
						  section_bytes(dwarf, "str") };
	aranges_read(section_bytes(dwarf, "aranges"), &lines->aranges);
	vec_sort(&lines->aranges, compare_leading_u64);
	return lines;
}

void lines_free(struct lines *lines)
{
	if (!lines)
		return;
	vec_each(unit, &lines->units) {
		line_program_free(unit->program);
		vec_fini(&unit->functions);
	}
	vec_fini(&lines->units);
	map_fini(&lines->unit_numbers);
	vec_fini(&lines->unit_ranges);
	vec_fini(&lines->visited);
	vec_fini(&lines->aranges);
	image_dwfl_fini(&lines->handle);
	dwarf_end(lines->shared);
	image_free(lines->shared_image);
	image_free(lines->inflated);
	free(lines);
}

static void index_functions(struct ranges *functions, Dwarf_Die *unit)
{
	scoped(entry_walk_fini) struct entry_walk walk;
	entry_walk_init(&walk, unit);
	for (struct entry entry; entry_walk_next(&walk, &entry);) {
		int tag = entry.tag;
		if (tag == DW_TAG_subprogram && entry.has_code)
			add_ranges(functions, &entry.die);
		// g++ puts a lambda's code inside a class inside the function that defines it.
		if (tag != DW_TAG_subprogram && tag != DW_TAG_namespace && tag != DW_TAG_module &&
		    tag != DW_TAG_class_type && tag != DW_TAG_structure_type &&
		    tag != DW_TAG_union_type && tag != DW_TAG_lexical_block)
			entry_walk_skip_children(&walk);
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

static void index_unit(struct lines *lines, Dwarf_Die *die, struct unit *unit)
{
	uint8_t type = 0;
	Dwarf_Die split = { 0 };
	dwarf_cu_info(die->cu, NULL, &type, NULL, split_file_is_safe(lines, die) ? &split : NULL,
		      NULL, NULL, NULL);
	bool is_split = type == DW_UT_skeleton;
	lines->flaws.missing_split_unit |= is_split && !split.addr;
	Dwarf_Attribute attribute;
	const char *folder = dwarf_formstring(dwarf_attr(die, DW_AT_comp_dir, &attribute));
	Dwarf_Word offset;
	if (dwarf_formudata(dwarf_attr(die, DW_AT_stmt_list, &attribute), &offset) == 0)
		unit->program = line_program_new(&lines->sections, offset, folder);
	lines->flaws.damaged_line_table |= dwarf_hasattr(die, DW_AT_stmt_list) && !unit->program;
	index_functions(&unit->functions, is_split && split.addr ? &split : die);
	vec_sort(&unit->functions, compare_leading_u64);
}

static bool find_listed_unit(struct lines *lines, uint64_t vaddr, Dwarf_Die *die)
{
	size_t end = vec_count_up_to(&lines->aranges, vaddr);
	for (size_t i = end; i > 0 && end - i < MAX_OVERLAPS; i--) {
		const struct arange *range = &lines->aranges.at[i - 1];
		Dwarf_Off next;
		size_t header_size;
		if (vaddr < range->end)
			return dwarf_next_unit(lines->dwarf, range->unit_offset, &next,
					       &header_size, NULL, NULL, NULL, NULL, NULL,
					       NULL) == 0 &&
			       dwarf_offdie(lines->dwarf, range->unit_offset + header_size, die) &&
			       dwarf_tag(die) > 0;
	}
	return false;
}

// It holds until the next call.
static struct unit *find_unit(struct lines *lines, uint64_t vaddr)
{
	Dwarf_Die die;
	if (!find_listed_unit(lines, vaddr, &die)) {
		visit_units(lines);
		const struct range *range = find_range(&lines->unit_ranges, vaddr);
		if (!range)
			return NULL;
		die = range->die;
	}
	bool is_new;
	size_t number = map_number(&lines->unit_numbers, (uintptr_t)die.addr, 0, &is_new);
	vec_extend(&lines->units, number);
	struct unit *unit = vec_item(&lines->units, number - 1);
	if (is_new)
		index_unit(lines, &die, unit);
	return unit;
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

static void set_call_site(struct unit *unit, Dwarf_Die *inlined, struct source_frame *caller)
{
	Dwarf_Attribute attribute;
	Dwarf_Word file, line;
	if (unit->program &&
	    dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file) == 0)
		caller->file = line_program_file(unit->program, file);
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
	struct unit *unit = find_unit(lines, vaddr);
	if (!unit)
		return;
	struct range *function = find_range(&unit->functions, vaddr);
	vec_push(out, { .function = function ? function_name(&function->die) : NULL });
	Dwarf_Die scope = function ? function->die : (Dwarf_Die){ 0 };
	for (int depth = 0; function && depth < MAX_NESTING && enter_scope(&scope, vaddr);
	     depth++) {
		if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
			continue;
		set_call_site(unit, &scope, &vec_last(out));
		vec_push(out, { .function = function_name(&scope) });
	}
	// The rows of discarded code stay in the table, where they overlap the others.
	struct line_place place;
	if (unit->program && vaddr >= unit->functions.discarded_end &&
	    line_program_find(unit->program, vaddr, &place)) {
		vec_last(out).file = line_program_file(unit->program, place.file);
		vec_last(out).line = place.line;
	}
}

void lines_find_scopes(struct lines *lines, uint64_t vaddr, struct scopes *out)
{
	out->len = 0;
	scoped_vec struct source_frames frames = { 0 };
	lines_find(lines, vaddr, &frames);
	const struct unit *unit = find_unit(lines, vaddr);
	const struct range *function = unit ? find_range(&unit->functions, vaddr) : NULL;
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

bool lines_unit(struct lines *lines, size_t index, Dwarf_Die *unit)
{
	visit_units(lines);
	if (index < lines->visited.len)
		*unit = lines->visited.at[index];
	return index < lines->visited.len;
}

struct lines_flaws lines_flaws(const struct lines *lines)
{
	return lines->flaws;
}
