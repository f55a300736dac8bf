#include "symbolize/x86_64/callees.h"

#include "core/map.h"
#include "symbolize/unwind/cfi.h"

enum {
	DIRECT_CALL_BYTES = 5,
	SLOT_CALL_BYTES = 6,
	MAX_FUNCTION_BYTES = 64 * KIB,
};

static const char *find_import(const struct image *image, const char *section, uint64_t slot_vaddr)
{
	struct cursor table = image_section_bytes(image, image_section(image, section));
	Elf64_Rela relocation;
	for (const uint8_t *row; (row = cursor_take(&table, sizeof(relocation)));) {
		memcpy(&relocation, row, sizeof(relocation));
		if (relocation.r_offset != slot_vaddr)
			continue;
		struct cursor symbols, names;
		image_dynamic_symbols(image, &symbols, &names);
		cursor_take(&symbols, ELF64_R_SYM(relocation.r_info) * sizeof(Elf64_Sym));
		cursor_take(&names, cursor_unsigned(&symbols, sizeof(Elf64_Word)));
		return cursor_string(&names) ?: "";
	}
	return NULL;
}

// The function whose address the loader puts in that slot.
static struct callee imported_at(struct module *module, uint64_t slot_vaddr)
{
	static const struct part part = { sizeof(struct map), map_fini_part };
	struct map *known = module_part(module, &part);
	const struct image *image = module_image(module);
	const char *name = map_get_pointer(known, slot_vaddr, 0);
	if (!name) {
		name = find_import(image, ".rela.plt", slot_vaddr)
			       ?: find_import(image, ".rela.dyn", slot_vaddr);
		name = name ?: "";
		map_put_pointer(known, slot_vaddr, 0, name);
	}
	return (struct callee){ name, 0 };
}

static bool goes_through_slot(const struct instruction *instruction)
{
	enum flow flow = x86_flow(instruction);
	return (flow == FLOW_CALL_INDIRECT || flow == FLOW_JUMP_INDIRECT) &&
	       instruction->base == X86_RIP;
}

static struct callee callee_at(struct module *module, uint64_t vaddr)
{
	enum {
		ENDBR = 0x0f1e
	};
	struct cursor code = image_at_vaddr(module_image(module), vaddr);
	struct instruction first;
	if (x86_decode(code, &first) && first.opcode == ENDBR)
		code.offset += first.length;
	if (x86_decode(code, &first) && x86_flow(&first) == FLOW_JUMP_INDIRECT &&
	    goes_through_slot(&first))
		return imported_at(module, vaddr + code.offset + first.length +
						   (uint64_t)first.displacement);
	struct symbol symbol;
	bool is_named = module_symbol(module, vaddr, &symbol) && symbol.start == vaddr;
	return (struct callee){ is_named ? symbol.name : "", vaddr };
}

struct callee x86_callee(struct module *module, const struct instruction *call, uint64_t end_vaddr)
{
	if (goes_through_slot(call))
		return imported_at(module, end_vaddr + (uint64_t)call->displacement);
	if (x86_flow(call) == FLOW_CALL || x86_flow(call) == FLOW_JUMP)
		return callee_at(module, end_vaddr + (uint64_t)call->immediate);
	return (struct callee){ "", 0 };
}

struct callee x86_callee_before(struct module *module, uint64_t return_vaddr)
{
	for (size_t length = DIRECT_CALL_BYTES; length <= SLOT_CALL_BYTES; length++) {
		struct instruction call;
		if (x86_decode(image_at_vaddr(module_image(module), return_vaddr - length),
			       &call) &&
		    call.length == length &&
		    (x86_flow(&call) == FLOW_CALL || goes_through_slot(&call)))
			return x86_callee(module, &call, return_vaddr);
	}
	return (struct callee){ "", 0 };
}

// The first address in the function's instructions that is `wanted`, or any if that is 0; else 0.
static uint64_t scan_for(struct module *module, uint64_t vaddr, uint64_t wanted)
{
	struct rule rule = *cfi_rule(cfi_of(module, true), vaddr, true);
	struct cursor code = image_at_vaddr(module_image(module), rule.function_start);
	code.size =
		MIN(code.size, MIN(rule.function_end - rule.function_start, MAX_FUNCTION_BYTES));
	for (struct instruction each; x86_decode(code, &each);) {
		code.offset += each.length;
		uint64_t base = each.base == X86_RIP ? rule.function_start + code.offset : 0,
			 address = base + (uint64_t)each.displacement;
		if (each.in_memory && each.base >= X86_RIP && (!wanted || address == wanted))
			return address;
	}
	return 0;
}

uint64_t x86_first_reference(struct module *module, uint64_t vaddr)
{
	return scan_for(module, vaddr, 0);
}

bool x86_function_refers_to(struct module *module, uint64_t vaddr, uint64_t variable_vaddr)
{
	enum {
		NO = 1,
		YES
	};
	static const struct part part = { sizeof(struct map), map_fini_part };
	struct map *known = module_part(module, &part);
	if (!map_get(known, vaddr, variable_vaddr))
		map_put(known, vaddr, variable_vaddr,
			scan_for(module, vaddr, variable_vaddr) ? YES : NO);
	return map_get(known, vaddr, variable_vaddr) == YES;
}
