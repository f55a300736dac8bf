#include "symbolize/elf/functions.h"

#include <errno.h>
#include <fcntl.h>

#include "core/io.h"
#include "symbolize/elf/module_internal.h"
#include "symbolize/unwind/cfi.h"

struct module *module_open(struct module_cache *cache, const char *path, struct error *err)
{
	struct error why;
	int fd = open_regular(AT_FDCWD, path);
	if (fd < 0) {
		error_set(err, errno, "cannot read %s", path);
		return NULL;
	}
	struct image *image = image_open(fd, 0, &why);
	if (!image) {
		error_set(err, 0, "%s %s", path, why.text);
		return NULL;
	}
	// A debug file is looked for beside the real one.
	scoped_free char *real = image_path(image);
	return module_new(cache, *real ? real : path, image, -1);
}

static void prepare(struct module *module)
{
	cfi_of(module, true);
	module_load_symbols(module);
}

static void visit_table(const struct symtab *table, struct code_range range,
			void (*visit)(const struct function_symbol *, void *), void *context)
{
	struct symbol symbol;
	for (size_t i = symtab_count_below(table, range.start); i < table->count; i++) {
		bool is_resolver = symtab_at(table, i, &symbol) == STT_GNU_IFUNC;
		if (symbol.start >= range.end)
			break;
		if (symbol.name && !symbol.is_variable)
			visit(&(struct function_symbol){ symbol.name, symbol.start, symbol.size,
							 is_resolver },
			      context);
	}
}

void module_each_function(struct module *module, struct code_range range,
			  void (*visit)(const struct function_symbol *symbol, void *context),
			  void *context)
{
	prepare(module);
	visit_table(&module->symbols, range, visit, context);
	visit_table(&module->mini_symbols, range, visit, context);
}

bool module_is_stripped(struct module *module)
{
	prepare(module);
	return !module->symbols_are_full && !module->mini_symbols.count;
}

struct code_range module_unwind_entry(struct module *module, uint64_t vaddr)
{
	struct fde fde;
	prepare(module);
	return eh_frame_find(&module->eh_frame, vaddr, &fde)
		       ? (struct code_range){ fde.start, fde.end }
		       : (struct code_range){ 0 };
}

size_t module_unwind_entry_count(struct module *module)
{
	prepare(module);
	return module->eh_frame.count;
}

struct code_range module_unwind_entry_by_rank(struct module *module, size_t rank)
{
	struct fde fde;
	return eh_frame_at(&module->eh_frame, rank, &fde)
		       ? (struct code_range){ fde.start, fde.end }
		       : (struct code_range){ 0 };
}

enum stack_depth module_stack_depth(struct module *module, uint64_t vaddr)
{
	const struct rule *rule = cfi_rule(cfi_of(module, true), vaddr, false);
	if (rule->kind == RULE_NONE || rule->from_code)
		return DEPTH_UNKNOWN;
	return rule->kind == RULE_PLAIN && rule->cfa_register == DWARF_SP && rule->cfa_offset == 8
		       ? DEPTH_OF_CALL
		       : DEPTH_IN_FRAME;
}

bool module_landings(struct module *module, uint64_t vaddr, struct landings *out)
{
	struct fde fde;
	prepare(module);
	return !eh_frame_find(&module->eh_frame, vaddr, &fde) ||
	       eh_frame_landings(&module->eh_frame, &fde, out);
}

void module_landings_by_rank(struct module *module, size_t rank, struct landings *out)
{
	struct fde fde;
	if (eh_frame_at(&module->eh_frame, rank, &fde))
		eh_frame_landings(&module->eh_frame, &fde, out);
}
