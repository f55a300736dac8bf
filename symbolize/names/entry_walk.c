#include "symbolize/names/entry_walk.h"

#include <dwarf.h>

enum {
	// Compilers number the kinds of entry from 1, and need a few thousand at most.
	MAX_CODE = 1 << 20,
	MAX_ATTRIBUTES = 256,
	VARIABLE_SIZE = -1,
};

// Attributes of a fixed size, and then one that has to be read.
struct entry_step {
	uint16_t fixed_bytes;
	bool is_sibling;
	unsigned form;
};

// What an abbreviation says. Its tag is 0 until an entry has used it.
struct entry_shape {
	int tag;
	uint32_t first_step;
	uint16_t step_count, last_fixed_bytes;
	bool has_children, has_code, has_location;
};

static int form_size(const struct entry_walk *walk, uint64_t form)
{
	switch (form) {
	case DW_FORM_flag_present:
	case DW_FORM_implicit_const:
		return 0;
	case DW_FORM_flag:
	case DW_FORM_data1:
	case DW_FORM_ref1:
	case DW_FORM_addrx1:
	case DW_FORM_strx1:
		return 1;
	case DW_FORM_data2:
	case DW_FORM_ref2:
	case DW_FORM_addrx2:
	case DW_FORM_strx2:
		return 2;
	case DW_FORM_addrx3:
	case DW_FORM_strx3:
		return 3;
	case DW_FORM_data4:
	case DW_FORM_ref4:
	case DW_FORM_ref_sup4:
	case DW_FORM_addrx4:
	case DW_FORM_strx4:
		return 4;
	case DW_FORM_data8:
	case DW_FORM_ref8:
	case DW_FORM_ref_sig8:
	case DW_FORM_ref_sup8:
		return 8;
	case DW_FORM_data16:
		return 16;
	case DW_FORM_addr:
		return walk->address_size;
	case DW_FORM_ref_addr:
		return walk->reference_size;
	case DW_FORM_strp:
	case DW_FORM_strp_sup:
	case DW_FORM_line_strp:
	case DW_FORM_sec_offset:
	case DW_FORM_GNU_ref_alt:
	case DW_FORM_GNU_strp_alt:
		return walk->offset_size;
	default:
		return VARIABLE_SIZE;
	}
}

// A constant of 128 bits is longer than cursor_uleb() allows.
static void skip_leb(struct cursor *in)
{
	while (cursor_unsigned(in, 1) & 0x80)
		continue;
}

static void skip_value(struct entry_walk *walk, uint64_t form)
{
	struct cursor *in = &walk->unit;
	switch (form == DW_FORM_indirect ? form = cursor_uleb(in) : form) {
	case DW_FORM_string:
		cursor_string(in);
		break;
	case DW_FORM_block1:
		cursor_take(in, cursor_unsigned(in, 1));
		break;
	case DW_FORM_block2:
		cursor_take(in, cursor_unsigned(in, 2));
		break;
	case DW_FORM_block4:
		cursor_take(in, cursor_unsigned(in, 4));
		break;
	case DW_FORM_block:
	case DW_FORM_exprloc:
		cursor_take(in, cursor_uleb(in));
		break;
	case DW_FORM_sdata:
	case DW_FORM_udata:
	case DW_FORM_ref_udata:
	case DW_FORM_addrx:
	case DW_FORM_strx:
	case DW_FORM_loclistx:
	case DW_FORM_rnglistx:
	case DW_FORM_GNU_addr_index:
	case DW_FORM_GNU_str_index:
		skip_leb(in);
		break;
	default:
		// An unknown form asks for more than there is.
		cursor_take(in, (uint64_t)(int64_t)form_size(walk, form));
	}
}

static bool is_local_reference(unsigned form)
{
	return form == DW_FORM_ref1 || form == DW_FORM_ref2 || form == DW_FORM_ref4 ||
	       form == DW_FORM_ref8 || form == DW_FORM_ref_udata;
}

static bool learn_shape(struct entry_walk *walk, Dwarf_Die die, struct entry_shape *out)
{
	struct entry_shape shape = { dwarf_tag(&die), .first_step = (uint32_t)walk->steps.len };
	if (shape.tag <= 0)
		return false;
	shape.has_children = dwarf_haschildren(&die) > 0;
	unsigned name, form;
	for (size_t i = 0; dwarf_getabbrevattr(die.abbrev, i, &name, &form, NULL) == 0; i++) {
		if (i == MAX_ATTRIBUTES)
			return false;
		shape.has_code |= name == DW_AT_low_pc || name == DW_AT_ranges;
		shape.has_location |= name == DW_AT_location;
		bool is_sibling = name == DW_AT_sibling && is_local_reference(form);
		int size = form_size(walk, form);
		if (size != VARIABLE_SIZE && !is_sibling) {
			shape.last_fixed_bytes += size;
			continue;
		}
		vec_push(&walk->steps, { shape.last_fixed_bytes, is_sibling, form });
		shape.step_count++;
		shape.last_fixed_bytes = 0;
	}
	*out = shape;
	return true;
}

// False for the zero that ends a list of children, and for damage.
static bool read_entry(struct entry_walk *walk, struct entry *out)
{
	struct cursor *in = &walk->unit;
	size_t start = in->offset;
	uint64_t code = cursor_uleb(in);
	in->failed |= code > MAX_CODE;
	if (!code || in->failed)
		return false;
	Dwarf_Die die = { .addr = (void *)(in->bytes + start), .cu = walk->handle };
	vec_extend(&walk->shapes, code + 1);
	struct entry_shape *shape = vec_item(&walk->shapes, code);
	in->failed = !shape->tag && !learn_shape(walk, die, shape);
	walk->sibling = 0;
	for (size_t i = 0; i < shape->step_count; i++) {
		const struct entry_step *step = vec_item(&walk->steps, shape->first_step + i);
		cursor_take(in, step->fixed_bytes);
		if (!step->is_sibling)
			skip_value(walk, step->form);
		else if (step->form == DW_FORM_ref_udata)
			walk->sibling = cursor_uleb(in);
		else
			walk->sibling = cursor_unsigned(in, (size_t)form_size(walk, step->form));
	}
	cursor_take(in, shape->last_fixed_bytes);
	walk->is_at_children = shape->has_children;
	*out = (struct entry){ die, shape->tag, walk->depth, shape->has_code, shape->has_location };
	return !in->failed;
}

// Empty if the unit claims to go beyond its section.
static struct cursor unit_bytes(Dwarf_Die *unit, size_t offset_size)
{
	size_t header_size = dwarf_cuoffset(unit);
	struct cursor bytes = cursor_over((const uint8_t *)unit->addr - header_size, header_size);
	cursor_take(&bytes, offset_size == 8 ? 4 : 0);
	uint64_t length = cursor_unsigned(&bytes, offset_size);
	Dwarf_Die last;
	if (bytes.failed || length > INT64_MAX / 2 ||
	    !dwarf_die_addr_die(dwarf_cu_getdwarf(unit->cu),
				(void *)((uintptr_t)bytes.bytes + bytes.offset + length - 1),
				&last) ||
	    last.cu != unit->cu)
		return cursor_over(NULL, 0);
	return (struct cursor){ bytes.bytes, bytes.offset + length, .offset = header_size };
}

void entry_walk_init(struct entry_walk *walk, Dwarf_Die *unit)
{
	*walk = (struct entry_walk){ .handle = unit->cu };
	Dwarf_Half version;
	if (dwarf_cu_info(unit->cu, &version, NULL, NULL, NULL, NULL, &walk->address_size,
			  &walk->offset_size) != 0)
		return;
	walk->reference_size = version == 2 ? walk->address_size : walk->offset_size;
	walk->unit = unit_bytes(unit, walk->offset_size);
	struct entry own;
	if (!read_entry(walk, &own) || !walk->is_at_children)
		walk->unit.failed = true;
	walk->is_at_children = false;
}

void entry_walk_fini(struct entry_walk *walk)
{
	vec_fini(&walk->shapes);
	vec_fini(&walk->steps);
}

bool entry_walk_next(struct entry_walk *walk, struct entry *out)
{
	walk->depth += walk->is_at_children;
	walk->is_at_children = false;
	while (!read_entry(walk, out)) {
		walk->unit.failed |= !walk->depth;
		if (walk->unit.failed)
			return false;
		walk->depth--;
	}
	return true;
}

void entry_walk_skip_children(struct entry_walk *walk)
{
	struct entry inner;
	for (size_t open_lists = 0; !walk->unit.failed;) {
		if (walk->is_at_children && walk->sibling > walk->unit.offset)
			walk->unit.offset = walk->sibling;
		else
			open_lists += walk->is_at_children;
		walk->is_at_children = false;
		if (!open_lists)
			return;
		open_lists -= !read_entry(walk, &inner);
	}
}
