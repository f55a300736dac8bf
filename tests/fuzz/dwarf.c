// Sections of DWARF. The input serves as a line table, as .debug_aranges, and as the size of
// .debug_abbrev in two bytes, followed by that section and .debug_info.
#include <elf.h>

#include "symbolize/names/aranges.h"
#include "symbolize/names/entry_walk.h"
#include "symbolize/names/line_program.h"
#include "tests/fuzz/fuzz.h"

static void make_file(struct cursor in, struct text *out)
{
	uint64_t abbrev_size = cursor_unsigned(&in, 2), size = cursor_left(&in);
	abbrev_size = MIN(abbrev_size, size);
	struct head {
		Elf64_Ehdr file;
		Elf64_Shdr sections[4];
		char names[32];
	} head = {
		.file = { { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			    EV_CURRENT },
			  ET_DYN,
			  EM_X86_64,
			  EV_CURRENT,
			  .e_shoff = sizeof(head.file),
			  .e_shentsize = sizeof(Elf64_Shdr),
			  .e_shnum = 4,
			  .e_shstrndx = 1 },
		.sections = { [1] = { 0, SHT_STRTAB, .sh_offset = offsetof(struct head, names),
				      .sh_size = sizeof(head.names) },
			      { 1, SHT_PROGBITS, .sh_offset = sizeof(head),
				.sh_size = abbrev_size },
			      { 15, SHT_PROGBITS, .sh_offset = sizeof(head) + abbrev_size,
				.sh_size = size - abbrev_size } },
		.names = "\0.debug_abbrev\0.debug_info",
	};
	text_bytes(out, (const char *)&head, sizeof(head));
	if (size)
		text_bytes(out, (const char *)cursor_take(&in, size), size);
}

static void walk_units(struct cursor in)
{
	scoped_text file = { 0 };
	make_file(in, &file);
	elf_version(EV_CURRENT);
	Elf *elf = elf_memory(file.at, file.len);
	Dwarf *dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);
	Dwarf_Die die;
	for (Dwarf_CU *unit = NULL;
	     dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &die, NULL) == 0;) {
		scoped(entry_walk_fini) struct entry_walk walk;
		entry_walk_init(&walk, &die);
		for (struct entry entry; entry_walk_next(&walk, &entry);)
			if (entry.tag % 3 == 0)
				entry_walk_skip_children(&walk);
	}
	dwarf_end(dwarf);
	elf_end(elf);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	struct cursor all = cursor_over(bytes, size);
	scoped_vec struct aranges ranges = { 0 };
	aranges_read(all, &ranges);

	struct line_program *program = line_program_new(&(struct line_sections){ all, all, all }, 0,
							size % 2 ? "/folder" : NULL);
	struct line_place place;
	for (uint64_t vaddr = 0x1000; program && vaddr < 0x1400; vaddr += 37)
		if (line_program_find(program, vaddr, &place))
			line_program_file(program, place.file);
	line_program_free(program);

	walk_units(all);
	return 0;
}
