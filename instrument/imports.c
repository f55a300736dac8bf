#include "instrument/imports.h"

#include "symbolize/x86_64/decode.h"

static bool find_tag(const struct image *image, uint64_t wanted, size_t nth, uint64_t *value)
{
	const Elf64_Phdr *dynamic = image_segment(image, PT_DYNAMIC);
	if (!dynamic)
		return false;
	struct cursor tags = image_range(image, dynamic->p_offset, dynamic->p_filesz);
	for (uint64_t tag; (tag = cursor_unsigned(&tags, 8)) != DT_NULL;) {
		uint64_t found = cursor_unsigned(&tags, 8);
		if (tag == wanted && !nth--) {
			*value = found;
			return true;
		}
	}
	return false;
}

const char *imports_dynamic_string(const struct image *image, uint64_t tag, size_t nth)
{
	struct cursor symbols, names;
	image_dynamic_symbols(image, &symbols, &names);
	return find_tag(image, tag, nth, &names.offset) ? cursor_string(&names) : NULL;
}

static void map_table(const struct image *image, uint64_t table_tag, uint64_t size_tag,
		      struct map *slots)
{
	uint64_t vaddr = 0, size = 0;
	if (!find_tag(image, table_tag, 0, &vaddr) || !find_tag(image, size_tag, 0, &size))
		return;
	struct cursor table = image_at_vaddr(image, vaddr - image->relocated_by), symbols, names;
	table.size = MIN(table.size, size);
	image_dynamic_symbols(image, &symbols, &names);
	for (const uint8_t *bytes; (bytes = cursor_take(&table, sizeof(Elf64_Rela)));) {
		Elf64_Rela entry;
		memcpy(&entry, bytes, sizeof(entry));
		if (ELF64_R_TYPE(entry.r_info) != R_X86_64_JUMP_SLOT &&
		    ELF64_R_TYPE(entry.r_info) != R_X86_64_GLOB_DAT)
			continue;
		struct cursor symbol = symbols, name = names;
		symbol.offset = ELF64_R_SYM(entry.r_info) * sizeof(Elf64_Sym);
		name.offset = cursor_unsigned(&symbol, 4);
		const char *text = cursor_string(&name);
		if (text && *text)
			map_put_pointer(slots, entry.r_offset, 0, text);
	}
}

bool imports_map_slots(const struct image *image, struct map *names)
{
	map_table(image, DT_JMPREL, DT_PLTRELSZ, names);
	map_table(image, DT_RELA, DT_RELASZ, names);
	uint64_t flags = 0;
	return !find_tag(image, DT_TEXTREL, 0, &flags) &&
	       !(find_tag(image, DT_FLAGS, 0, &flags) && flags & DF_TEXTREL);
}

const char *imports_next_function(struct cursor *symbols, struct cursor names, Elf64_Sym *symbol)
{
	for (const uint8_t *bytes; (bytes = cursor_take(symbols, sizeof(*symbol)));) {
		memcpy(symbol, bytes, sizeof(*symbol));
		struct cursor at = { names.bytes, names.size, symbol->st_name, false };
		const char *name =
			ELF64_ST_TYPE(symbol->st_info) == STT_FUNC ? cursor_string(&at) : NULL;
		if (name)
			return name;
	}
	return NULL;
}

// Before the jump there may be endbr64, and mold loads the slot's number into r11.
uint64_t imports_slot_of_entry(const struct image *image, uint64_t vaddr)
{
	struct cursor code = image_at_vaddr(image, vaddr);
	for (struct instruction step; code.offset <= 10 && x86_decode(code, &step);) {
		code.offset += step.length;
		if (x86_flow(&step) == FLOW_JUMP_INDIRECT && step.in_memory && step.base == X86_RIP)
			return vaddr + code.offset + (uint64_t)step.displacement;
		if (step.opcode != 0x0f1e && !(step.opcode == 0xbb && step.base == X86_R11))
			break;
	}
	return 0;
}

struct code_range section_range(const struct image *image, const char *name)
{
	const Elf64_Shdr *section = image_section(image, name);
	return section ? (struct code_range){ section->sh_addr,
					      section->sh_addr + section->sh_size }
		       : (struct code_range){ 0 };
}

bool imports_is_table(const struct image *image, uint64_t vaddr)
{
	for (size_t i = 0; i < ARRAY_SIZE(linkage_tables); i++) {
		struct code_range range = section_range(image, linkage_tables[i]);
		if (vaddr >= range.start && vaddr < range.end)
			return true;
	}
	return false;
}
