// compare_lines FILE: holds what psamp says of a file's addresses against libdw's own reading of
// it. It asks about each row of each line table and the byte before, and about the start of each
// function and inlined call. It prints the differences, and then how many of each were compared.
#include <dwarf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "core/io.h"
#include "symbolize/names/lines.h"

struct comparison {
	struct lines *lines;
	struct source_frames frames;
	Dwarf_Die unit;
	uint64_t code_start;
	size_t rows, functions, differences;
};

// psamp puts the unit's folder before a relative path.
static bool is_same_path(const char *ours, const char *theirs)
{
	if (!ours || !theirs || theirs[0] == '/')
		return same_string(ours, theirs);
	return ends_with(ours, theirs + (starts_with(theirs, "./") ? 2 : 0));
}

static void compare_row(struct comparison *comparison, uint64_t vaddr)
{
	if (vaddr < comparison->code_start || dwarf_haspc(&comparison->unit, vaddr) <= 0)
		return;
	Dwarf_Line *row = dwarf_getsrc_die(&comparison->unit, vaddr);
	const char *file = row ? dwarf_linesrc(row, NULL, NULL) : NULL;
	int line = 0;
	dwarf_lineno(row, &line);
	lines_find(comparison->lines, vaddr, &comparison->frames);
	vec_extend(&comparison->frames, 1);
	const struct source_frame *ours = &vec_last(&comparison->frames);
	comparison->rows++;
	if (ours->line == line && is_same_path(ours->file, file))
		return;
	comparison->differences++;
	printf("0x%" PRIx64 " is at %s:%d, and not %s:%d\n", vaddr, file ?: "?", line,
	       ours->file ?: "?", ours->line);
}

// `depth` is the number of frames outside this one.
static void compare_function(struct comparison *comparison, Dwarf_Die *die, size_t depth)
{
	Dwarf_Addr base, start, end;
	if (dwarf_ranges(die, 0, &base, &start, &end) <= 0 || start == end)
		return;
	scoped_vec struct scopes scopes = { 0 };
	lines_find_scopes(comparison->lines, start, &scopes);
	lines_find(comparison->lines, start, &comparison->frames);
	bool is_found = false;
	// An assembler gives each name of a function an entry.
	vec_each(scope, &scopes)
		is_found |= depth ? dwarf_dieoffset(&scope->die) == dwarf_dieoffset(die)
				  : dwarf_haspc(&scope->die, start) > 0;
	Dwarf_Attribute attribute;
	Dwarf_Word line = 0, file = 0;
	Dwarf_Files *files = NULL;
	dwarf_formudata(dwarf_attr(die, DW_AT_call_line, &attribute), &line);
	if (dwarf_formudata(dwarf_attr(die, DW_AT_call_file, &attribute), &file) == 0)
		dwarf_getsrcfiles(&comparison->unit, &files, NULL);
	const struct source_frame *caller =
		depth && depth < comparison->frames.len ? &comparison->frames.at[depth - 1] : NULL;
	comparison->functions++;
	if (is_found &&
	    (!depth || (caller && caller->line == (int)line &&
			is_same_path(caller->file, dwarf_filesrc(files, file, NULL, NULL)))))
		return;
	comparison->differences++;
	printf("0x%" PRIx64 " lacks the frame of entry 0x%" PRIx64 "\n", start,
	       dwarf_dieoffset(die));
}

// The linker leaves the entries and rows of code that it drops, at address 0.
static bool is_discarded(Dwarf_Die *function)
{
	Dwarf_Addr start;
	return dwarf_lowpc(function, &start) == 0 && !start;
}

static void compare_entries(struct comparison *comparison, Dwarf_Die *parent, size_t depth)
{
	Dwarf_Die die;
	for (int end = dwarf_child(parent, &die); !end; end = dwarf_siblingof(&die, &die)) {
		int tag = dwarf_tag(&die);
		bool is_frame = tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine;
		size_t outer = tag == DW_TAG_subprogram ? 0 : depth;
		if (tag == DW_TAG_subprogram && is_discarded(&die))
			continue;
		if (is_frame)
			compare_function(comparison, &die, outer);
		compare_entries(comparison, &die, outer + is_frame);
	}
}

static void compare_unit(struct comparison *comparison, Dwarf_Die *split)
{
	Dwarf_Lines *rows;
	size_t count = 0;
	dwarf_getsrclines(&comparison->unit, &rows, &count);
	for (size_t i = 0; i < count; i++) {
		Dwarf_Addr vaddr;
		dwarf_lineaddr(dwarf_onesrcline(rows, i), &vaddr);
		compare_row(comparison, vaddr - 1);
		compare_row(comparison, vaddr);
	}
	compare_entries(comparison, split->addr ? split : &comparison->unit, 0);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;
	struct error err;
	struct image *image = image_open(open_regular(AT_FDCWD, argv[1]), 0, &err);
	const Elf64_Shdr *code = image ? image_section(image, ".text") : NULL;
	if (!image)
		return 2;
	struct debug_query query = { &(struct debug_options){ 0 }, argv[1], "", image, -1, NULL };
	struct comparison comparison = { .lines = lines_open(image, &query),
					 .code_start = code ? code->sh_addr : 0 };
	scoped_fd fd = open_regular(AT_FDCWD, argv[1]);
	Dwarf *dwarf = dwarf_begin(fd, DWARF_C_READ);
	Dwarf_Die split;
	for (Dwarf_CU *unit = NULL;
	     comparison.lines &&
	     dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &comparison.unit, &split) == 0;)
		compare_unit(&comparison, &split);
	printf("%zu rows, %zu functions, %zu differences\n", comparison.rows, comparison.functions,
	       comparison.differences);
	dwarf_end(dwarf);
	vec_fini(&comparison.frames);
	lines_free(comparison.lines);
	image_free(image);
	return 0;
}
