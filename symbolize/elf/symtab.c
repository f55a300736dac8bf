#include "symbolize/elf/symtab.h"

#include "core/sort.h"
#include "core/vec.h"

// Aliases and symbols nested in others are this few entries apart.
enum {
	LOOK_BACK = 32
};

static Elf64_Sym symbol_at(const struct symtab *table, size_t number)
{
	Elf64_Sym symbol;
	memcpy(&symbol, table->symbols.bytes + number * sizeof(symbol), sizeof(symbol));
	return symbol;
}

static bool is_wanted(const struct image *image, const Elf64_Sym *symbol)
{
	if (symbol->st_shndx == SHN_UNDEF || symbol->st_shndx == SHN_ABS || !symbol->st_name ||
	    symbol->st_value - image->low_vaddr > UINT32_MAX)
		return false;
	switch (ELF64_ST_TYPE(symbol->st_info)) {
	case STT_FUNC:
	case STT_GNU_IFUNC:
		return true;
	case STT_OBJECT:
		return symbol->st_size > 0;
	case STT_NOTYPE:
		return symbol->st_shndx < image->section_count &&
		       image->sections[symbol->st_shndx].sh_flags & SHF_EXECINSTR &&
		       (symbol->st_size || ELF64_ST_BIND(symbol->st_info) != STB_LOCAL);
	default:
		return false;
	}
}

static bool build_index(struct symtab *table, const struct image *image)
{
	size_t total = MIN(table->symbols.size / sizeof(Elf64_Sym), UINT32_MAX);
	table->low_vaddr = image->low_vaddr;
	uint64_t *index = table->index = sort_items_new(total);
	size_t count = 0;
	for (size_t i = 0; i < total; i++) {
		Elf64_Sym symbol = symbol_at(table, i);
		index[count] = (symbol.st_value - image->low_vaddr) << 32 | i;
		count += is_wanted(image, &symbol);
	}
	table->count = count;
	image_forget(table->symbols);
	sort_by_high_half(table->index, table->count);
	if (!table->count)
		symtab_fini(table);
	return table->count > 0;
}

bool symtab_init_full(struct symtab *table, const struct image *image)
{
	const Elf64_Shdr *section = image_section(image, ".symtab");
	*table = (struct symtab){ 0 };
	if (!section || section->sh_link >= image->section_count)
		return false;
	table->symbols = image_section_bytes(image, section);
	table->names = image_section_bytes(image, &image->sections[section->sh_link]);
	return build_index(table, image);
}

bool symtab_init_dynamic(struct symtab *table, const struct image *image)
{
	*table = (struct symtab){ 0 };
	image_dynamic_symbols(image, &table->symbols, &table->names);
	return build_index(table, image);
}

void symtab_fini(struct symtab *table)
{
	free(table->index);
	*table = (struct symtab){ 0 };
}

int symtab_at(const struct symtab *table, size_t rank, struct symbol *found)
{
	Elf64_Sym symbol = symbol_at(table, (uint32_t)table->index[rank]);
	struct cursor names = table->names;
	names.offset = symbol.st_name;
	*found = (struct symbol){ cursor_string(&names), symbol.st_value, symbol.st_size,
				  ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT };
	return ELF64_ST_TYPE(symbol.st_info);
}

size_t symtab_count_below(const struct symtab *table, uint64_t vaddr)
{
	if (vaddr <= table->low_vaddr)
		return 0;
	uint64_t key = MIN(vaddr - 1 - table->low_vaddr, UINT32_MAX);
	return sorted_count_up_to(table->index, table->count, 8, key << 32 | UINT32_MAX);
}

// Among aliases, the one a programmer would write: `read` before `__read` and `__GI___libc_read`.
static long obscurity(const Elf64_Sym *symbol, const char *name)
{
	return (symbol->st_size ? 0 : 1000000) +
	       (ELF64_ST_BIND(symbol->st_info) == STB_LOCAL ? 100000 : 0) +
	       (long)MIN(strspn(name, "_"), 9) * 10000 + (starts_with(name, "cfree") ? 1000 : 0) +
	       (long)MIN(strcspn(name, "@"), 999);
}

bool symtab_find(const struct symtab *table, uint64_t vaddr, struct symbol *found)
{
	uint64_t key = vaddr - table->low_vaddr;
	if (key > UINT32_MAX)
		return false;
	size_t end = sorted_count_up_to(table->index, table->count, 8, key << 32 | UINT32_MAX);
	long best = LONG_MAX;
	for (size_t i = end; i > 0 && end - i < LOOK_BACK; i--) {
		Elf64_Sym symbol = symbol_at(table, (uint32_t)table->index[i - 1]);
		if (best != LONG_MAX && found->size && symbol.st_value != found->start)
			break;
		bool nearest = table->index[i - 1] >> 32 == table->index[end - 1] >> 32;
		if (symbol.st_size ? vaddr - symbol.st_value >= symbol.st_size : !nearest)
			continue;
		struct cursor names = table->names;
		names.offset = symbol.st_name;
		const char *name = cursor_string(&names);
		if (!name || !*name || obscurity(&symbol, name) >= best)
			continue;
		best = obscurity(&symbol, name);
		*found = (struct symbol){ name, symbol.st_value, symbol.st_size,
					  ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT };
	}
	return best != LONG_MAX;
}
