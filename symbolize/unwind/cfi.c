#include "symbolize/unwind/cfi.h"

#include <dwarf.h>

#include "symbolize/elf/image_dwfl.h"
#include "symbolize/elf/inflate.h"
#include "symbolize/elf/module_internal.h"
#include "symbolize/unwind/dwarf_expression.h"

// The cache starts over at this size, so that a long recording cannot grow it without bound.
enum {
	MAX_RULES = 1 << 15
};

struct cfi {
	struct module *module;
	struct image_dwfl handle, debug_handle;
	struct image *inflated;
	Dwarf_CFI *eh_frame, *debug_frame;
	bool debug_frame_loaded;

	// The last entry extracted from an .eh_frame that libdw would scan.
	struct text entry_bytes;
	size_t entry_offset;
	Elf *entry_elf;
	Dwarf_CFI *entry;

	struct map by_address, spans;
	VEC(struct rule) rules;
};

// libdw overlooks a header whose section follows .eh_frame's, which is where gold and mold put it.
static bool libdw_finds_header(const struct module *module)
{
	const Elf64_Shdr *entries = image_section(module->image, ".eh_frame"),
			 *header = image_section(module->image, ".eh_frame_hdr");
	return module->eh_frame.header_table && (!entries || (header && header < entries));
}

static void cfi_init(struct cfi *cfi, struct module *module)
{
	cfi->module = module;
	if (libdw_finds_header(module)) {
		image_dwfl_init(&cfi->handle, module->image);
		Dwarf_Addr bias;
		cfi->eh_frame = dwfl_module_eh_cfi(cfi->handle.module, &bias);
	}
}

static void drop_entry(struct cfi *cfi)
{
	dwarf_cfi_end(cfi->entry);
	elf_end(cfi->entry_elf);
}

static void cfi_fini(void *state)
{
	struct cfi *cfi = state;
	drop_entry(cfi);
	text_fini(&cfi->entry_bytes);
	image_dwfl_fini(&cfi->handle);
	image_dwfl_fini(&cfi->debug_handle);
	image_free(cfi->inflated);
	map_fini(&cfi->by_address);
	map_fini(&cfi->spans);
	vec_fini(&cfi->rules);
}

static void load_debug_frame(void *state)
{
	struct cfi *cfi = state;
	if (cfi->debug_frame_loaded)
		return;
	cfi->debug_frame_loaded = true;
	module_load_symbols(cfi->module);
	const struct image *images[] = { cfi->module->image, cfi->module->debug.image };
	for (size_t i = 0; i < ARRAY_SIZE(images); i++) {
		// Asking libdwfl loads all of a file's DWARF, so look first.
		if (!images[i] || !(image_section(images[i], ".debug_frame") ||
				    image_section(images[i], ".zdebug_frame")))
			continue;
		cfi->inflated = image_has_compressed_sections(images[i])
					? inflate_sections(images[i])
					: NULL;
		image_dwfl_init(&cfi->debug_handle, cfi->inflated ? cfi->inflated : images[i]);
		Dwarf_Addr bias;
		cfi->debug_frame = dwfl_module_dwarf_cfi(cfi->debug_handle.module, &bias);
		return;
	}
}

struct cfi *cfi_of(struct module *module, bool wait)
{
	static const struct part part = { sizeof(struct cfi), cfi_fini };
	struct cfi *cfi = module_part(module, &part);
	if (!cfi->module) {
		cfi_init(cfi, module);
		// Else the first address outside .eh_frame would cost that much.
		module->also_prepare = module->own.reader ? NULL : load_debug_frame;
		module->also_context = cfi;
	}
	return module_prepare(module, wait) ? cfi : NULL;
}

static Dwarf_CFI *table_with(struct cfi *cfi, const struct fde *fde)
{
	if (cfi->eh_frame)
		return cfi->eh_frame;
	if (!cfi->entry || cfi->entry_offset != fde->offset) {
		drop_entry(cfi);
		eh_frame_extract(&cfi->module->eh_frame, fde, &cfi->entry_bytes);
		cfi->entry_offset = fde->offset;
		cfi->entry_elf = elf_memory(cfi->entry_bytes.at, cfi->entry_bytes.len);
		cfi->entry = cfi->entry_elf ? dwarf_getcfi_elf(cfi->entry_elf) : NULL;
	}
	return cfi->entry;
}

// The CFI row, for the caller to free, or NULL. *fde is empty unless .eh_frame has the address.
static Dwarf_Frame *decode_row(struct cfi *cfi, uint64_t vaddr, struct fde *fde)
{
	Dwarf_Frame *row;
	struct module *module = cfi->module;
	bool listed = eh_frame_find(&module->eh_frame, vaddr, fde);
	if (listed && dwarf_cfi_addrframe(table_with(cfi, fde), vaddr, &row) == 0)
		return row;
	if (!listed)
		*fde = (struct fde){ 0 };
	if (listed || eh_frame_is_damaged_at(&module->eh_frame, vaddr))
		module_add_problem(module, "corrupt-module", "%s: its unwind tables are damaged",
				   module->path);
	load_debug_frame(cfi);
	return dwarf_cfi_addrframe(cfi->debug_frame, vaddr, &row) == 0 ? row : NULL;
}

struct location {
	Dwarf_Op storage[3], *ops;
	size_t count; // 0: unchanged if ops is NULL, else undefined
};

static bool locate(Dwarf_Frame *row, int number, struct location *location)
{
	return dwarf_frame_register(row, number, location->storage, &location->ops,
				    &location->count) == 0;
}

// Whether the register is saved at a fixed offset from the CFA.
static bool saved_offset(const struct location *location, int32_t *offset)
{
	const Dwarf_Op *ops = location->ops;
	if (location->count != 2 || ops[0].atom != DW_OP_call_frame_cfa ||
	    ops[1].atom != DW_OP_plus_uconst)
		return false;
	*offset = (int32_t)ops[1].number;
	return (uint64_t)(int64_t)*offset == ops[1].number;
}

static enum rule_kind compact_row(Dwarf_Frame *row, struct rule *rule)
{
	bool is_signal;
	struct location location;
	Dwarf_Op *cfa;
	size_t count;
	int32_t offset;
	if (!locate(row, dwarf_frame_info(row, NULL, NULL, &is_signal), &location) ||
	    dwarf_frame_cfa(row, &cfa, &count) != 0)
		return RULE_NONE;
	if (location.count == 0 && location.ops)
		return RULE_OUTERMOST;
	if (is_signal || !saved_offset(&location, &offset) || offset != -8 || count != 1 ||
	    cfa->atom != DW_OP_bregx || cfa->number >= DWARF_PC || cfa->number2 > INT32_MAX)
		return RULE_GENERAL;
	rule->cfa_register = (uint8_t)cfa->number;
	rule->cfa_offset = (int32_t)cfa->number2;
	// "Undefined" counts as unchanged: elfutils 0.188 says it of an rbx that was never touched.
	for (size_t i = 0; i < CALLEE_SAVED_COUNT; i++)
		if (!locate(row, callee_saved[i], &location) ||
		    (location.count && !saved_offset(&location, &rule->saved_at[i])))
			return RULE_GENERAL;
	return RULE_PLAIN;
}

// Where threads start in code whose CFI, if any, does not say so.
static bool is_entry_point(const struct image *image, uint64_t vaddr, const struct symbol *symbol)
{
	// Those of Go are for a release whose own tables cannot be read.
	static const char *const names[] = {
		"_start",	  "_dl_start_user", "runtime.goexit",	 "runtime.mstart",
		"runtime.rt0_go", "runtime.mcall",  "runtime.morestack",
	};
	for (size_t i = 0; symbol->name && i < ARRAY_SIZE(names); i++) {
		size_t length = strlen(names[i]);
		if (starts_with(symbol->name, names[i]) &&
		    (!symbol->name[length] || same_string(symbol->name + length, ".abi0")))
			return true;
	}
	return image->header.e_entry && x86_is_in_entry_code(image, vaddr);
}

static void decode_rule(struct cfi *cfi, uint64_t vaddr, bool is_caller, struct rule *rule)
{
	const struct image *image = cfi->module->image;
	rule->kind = is_caller ? x86_special_return(image_at_vaddr(image, vaddr + 1)) : RULE_NONE;
	rule->starts_here = rule->kind != RULE_NONE;
	const struct own_tables *own = &cfi->module->own;
	if (rule->starts_here || (own->reader && own->reader->find_rule(own->tables, vaddr, rule)))
		return;
	struct fde fde;
	scoped_free Dwarf_Frame *row = decode_row(cfi, vaddr, &fde);
	rule->function_start = fde.start;
	rule->function_end = fde.end;
	struct symbol symbol = { 0 };
	if (!fde.end && module_symbol(cfi->module, vaddr, &symbol) && symbol.size) {
		rule->function_start = symbol.start;
		rule->function_end = symbol.start + symbol.size;
	}
	if (!fde.end && is_entry_point(image, vaddr, &symbol))
		rule->kind = RULE_OUTERMOST;
	else if (row)
		rule->kind = compact_row(row, rule);
	else if (x86_is_after_clone(image, vaddr))
		*rule = (struct rule){ RULE_PLAIN, DWARF_SP, .after_clone = true, .cfa_offset = 8 };
	else
		x86_rule_from_code(image, vaddr + is_caller, is_caller, rule);
}

const struct rule *cfi_rule(struct cfi *cfi, uint64_t vaddr, bool is_caller)
{
	uint64_t number = map_get(&cfi->by_address, vaddr, is_caller);
	if (number)
		return &cfi->rules.at[number - 1];
	if (cfi->rules.len == MAX_RULES) {
		map_fini(&cfi->by_address);
		cfi->rules.len = 0;
	}
	vec_push(&cfi->rules, { 0 });
	map_put(&cfi->by_address, vaddr, is_caller, cfi->rules.len);
	decode_rule(cfi, vaddr, is_caller, &vec_last(&cfi->rules));
	return &vec_last(&cfi->rules);
}

struct frame_span cfi_frame_span(struct cfi *cfi, uint64_t vaddr, bool is_caller)
{
	uint64_t packed = map_get(&cfi->spans, vaddr, is_caller);
	if (!packed) {
		const struct rule *rule = cfi_rule(cfi, vaddr, is_caller);
		struct frame_span span =
			x86_frame_span(cfi->module->image, rule, vaddr + is_caller, is_caller);
		packed = span.bytes << 2 | (uint64_t)span.exact << 1 | 1;
		map_put(&cfi->spans, vaddr, is_caller, packed);
	}
	return (struct frame_span){ .bytes = packed >> 2, .exact = packed & 2 };
}

bool cfi_step_general(struct cfi *cfi, uint64_t vaddr, struct stack_copy *stack, struct regs *regs,
		      bool *is_signal)
{
	struct fde fde;
	scoped_free Dwarf_Frame *row = decode_row(cfi, vaddr, &fde);
	struct expression_input input = { .regs = regs, .stack = stack };
	Dwarf_Op *ops;
	size_t count;
	if (!row || dwarf_frame_cfa(row, &ops, &count) != 0 ||
	    !expression_value(ops, count, &input, &input.cfa))
		return false;
	int return_column = dwarf_frame_info(row, NULL, NULL, is_signal);
	struct regs caller = { 0 };
	regs_set(&caller, DWARF_SP, input.cfa);
	for (unsigned number = 0; number < DWARF_REGISTER_COUNT; number++) {
		struct location location;
		uint64_t value;
		if (!locate(row, number == DWARF_PC ? return_column : (int)number, &location))
			return false;
		if (location.count && expression_load(location.ops, location.count, &input, &value))
			regs_set(&caller, number, value);
		else if (!location.count && CALLEE_SAVED_MASK >> number & 1 &&
			 regs_has(regs, number))
			regs_set(&caller, number, regs->value[number]);
	}
	if (!regs_has(&caller, DWARF_PC))
		return false;
	*regs = caller;
	return true;
}
