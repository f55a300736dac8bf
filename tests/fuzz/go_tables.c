// A Go program whose own tables are damaged. The input says which bytes of them are changed.
#include <fcntl.h>

#include "symbolize/runtimes/go/tables.h"
#include "tests/fuzz/fuzz.h"

enum {
	PLACES = 200
};

static void query(const struct go_tables *tables, uint64_t first)
{
	scoped(strings_fini) struct strings strings = { 0 };
	scoped_vec struct name_list names = { 0 };
	for (uint64_t i = 0; i < PLACES; i++) {
		uint64_t vaddr = tables->text + (first + i * 4099) % (512 * KIB);
		go_table_reader.find_symbol(tables, vaddr, &(struct symbol){ 0 });
		go_table_reader.find_rule(tables, vaddr, &(struct rule){ 0 });
		go_table_reader.add_names(tables, vaddr, &strings, &names);
	}
	go_function_named(tables, "main.main", &(struct go_function){ 0 });
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	static struct image *whole;
	struct error err;
	const char *path = getenv("FUZZ_GO_PROGRAM");
	whole = whole ?: image_open(open(path ?: "", O_RDONLY | O_CLOEXEC), 0, &err);
	if (!whole)
		abort();
	static uint8_t *copy;
	copy = memcpy(copy ?: must_malloc(whole->size), whole->bytes, whole->size);
	struct cursor in = cursor_over(bytes, size);
	uint64_t first = cursor_unsigned(&in, 3);
	while (cursor_left(&in)) {
		// Its header and the module's descriptor are small, and matter most.
		static const char *const sections[] = { ".gopclntab", ".noptrdata", ".rodata" };
		uint64_t choice = cursor_unsigned(&in, 1), offset = cursor_unsigned(&in, 3);
		const Elf64_Shdr *section = image_section(whole, sections[choice % 3]);
		copy[section->sh_offset +
		     (choice & 128 ? offset % 1024 : offset) % section->sh_size] =
			(uint8_t)cursor_unsigned(&in, 1);
	}
	struct image damaged = *whole;
	damaged.bytes = copy;
	scoped_free struct go_tables *tables = go_table_reader.open(&damaged);
	if (tables)
		query(tables, first);
	return 0;
}
