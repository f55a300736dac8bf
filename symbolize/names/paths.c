#include "symbolize/names/paths.h"

#include <dwarf.h>
#include <inttypes.h>

#include "symbolize/names/heap_block.h"

enum {
	MAX_NESTING = 48,
	MAX_NAME_BYTES = 120,
	MAX_DIMENSIONS = 4,
	MAX_FOLLOWED_ELEMENTS = 16,
	// A path costs more with each pointer. `to->lock` says more than `mutex`, and `Queue::lock`
	// than `Lock::native`.
	COST_OF_POINTER = 10,
	COST_OF_BARE_POINTER = 100,
	MAX_REWARDED_PARTS = 3,
};

// How far a path has come.
struct place {
	struct value value;
	char name[MAX_NAME_BYTES];
	size_t telling_length; // of the name, without the last members that only unwrap
	const char *joint;     // before the next member
	int nesting, pointers, parts;
	bool needs_member;  // its name is that of a class, for `this`
	bool is_in_library; // the last step was through a library's own member
};

static void visit(struct path_search *search, struct place place);

static bool read_number(const struct path_search *search, const struct value *value,
			uint64_t offset, size_t size, uint64_t *number)
{
	*number = 0;
	if (size > sizeof(*number))
		return false;
	if (value->address)
		return memory_read(search->sought->memory, value->address + offset, number, size);
	memcpy(number, &value->word, size);
	return !offset;
}

static uint64_t size_of(const struct path_search *search, Dwarf_Die *type)
{
	return layout_of(search->layouts, type)->size;
}

static bool holds_object(const struct path_search *search, uint64_t address, uint64_t size)
{
	return address && search->sought->address - address < size;
}

static void offer(struct path_search *search, const struct place *place)
{
	int cost = place->pointers * COST_OF_POINTER - MIN(place->parts, MAX_REWARDED_PARTS) +
		   (place->pointers && !place->parts ? COST_OF_BARE_POINTER : 0);
	if ((place->needs_member && !place->parts) ||
	    (search->best.len && cost >= search->best_cost))
		return;
	text_truncate(&search->best, 0);
	text_bytes(&search->best, place->name, place->telling_length);
	search->best_cost = cost;
}

static bool add_part(struct place *place, const char *joint, const char *part, bool is_telling)
{
	size_t length = strlen(place->name);
	if (length + strlen(joint) + strlen(part) >= sizeof(place->name))
		return false;
	memcpy(stpcpy(place->name + length, joint), part, strlen(part) + 1);
	place->joint = ".";
	place->is_in_library = false;
	if (is_telling || (place->needs_member && !place->parts)) {
		place->telling_length = strlen(place->name);
		place->parts++;
	}
	return true;
}

static bool add_index(struct place *place, uint64_t index)
{
	char part[24];
	format_array(part, "[%" PRIu64 "]", index);
	return !(place->needs_member && !place->parts) && add_part(place, "", part, true);
}

// The place's type is that of the elements, in so many dimensions.
static void visit_elements(struct path_search *search, struct place place, const uint64_t *counts,
			   size_t dimensions)
{
	uint64_t stride = size_of(search, &place.value.type), start = place.value.address;
	// Bytes are a buffer, in which anything may have been built.
	if (stride <= 1)
		return;
	for (size_t i = 1; i < dimensions; i++)
		stride *= counts[i];
	uint64_t holder = stride ? (search->sought->address - start) / stride : UINT64_MAX;
	bool is_inside = search->sought->address >= start && holder < counts[0];
	bool may_follow = place.pointers < search->max_pointers && dimensions == 1;
	uint64_t end = is_inside    ? holder + 1
		       : may_follow ? MIN(counts[0], MAX_FOLLOWED_ELEMENTS)
				    : 0;
	for (uint64_t index = is_inside ? holder : 0; index < end; index++) {
		struct place element = place;
		element.value.address = start + index * stride;
		if (!add_index(&element, index))
			return;
		if (dimensions > 1)
			visit_elements(search, element, counts + 1, dimensions - 1);
		else
			visit(search, element);
	}
}

static void visit_array(struct path_search *search, struct place place)
{
	uint64_t counts[MAX_DIMENSIONS];
	size_t dimensions = 0;
	Dwarf_Die array = place.value.type, range;
	for (int end = dwarf_child(&array, &range); !end; end = dwarf_siblingof(&range, &range)) {
		if (dimensions == MAX_DIMENSIONS)
			return;
		uint64_t *count = &counts[dimensions++];
		if (die_number(&range, DW_AT_upper_bound, count))
			++*count;
		else if (!die_number(&range, DW_AT_count, count))
			return;
	}
	if (dimensions && place.value.address && type_of(&array, &place.value.type))
		visit_elements(search, place, counts, dimensions);
}

// Only malloc knows how many a C pointer points at.
static uint64_t count_in_block(const struct path_search *search, uint64_t address, uint64_t size)
{
	enum {
		MAX_SLACK_BYTES = 16,
		MAX_ARRAY_BYTES = 1 << 20
	};
	if (size <= MAX_SLACK_BYTES || search->sought->address - address > MAX_ARRAY_BYTES)
		return 0;
	uint64_t bytes = heap_block_size(search->sought->memory, address);
	return bytes % size < MAX_SLACK_BYTES && holds_object(search, address, bytes) ? bytes / size
										      : 0;
}

static void visit_pointer(struct path_search *search, struct place place)
{
	Dwarf_Die pointer = place.value.type;
	uint64_t address;
	if (place.pointers++ == search->max_pointers ||
	    !read_number(search, &place.value, 0, sizeof(address), &address) || !address ||
	    !type_of(&pointer, &place.value.type))
		return;
	place.value.address = address;
	const struct layout *layout = layout_of(search->layouts, &pointer);
	bool is_c_pointer = layout->tag == DW_TAG_pointer_type && !layout->is_rust;
	uint64_t size = size_of(search, &place.value.type);
	uint64_t count =
		is_c_pointer && !place.is_in_library ? count_in_block(search, address, size) : 0;
	// A class may be the base of a larger one.
	if (count > 1 && dwarf_tag(&place.value.type) != DW_TAG_class_type &&
	    !dwarf_hasattr(&place.value.type, DW_AT_containing_type) && !place.needs_member) {
		visit_elements(search, place, &count, 1);
		return;
	}
	if (is_c_pointer && !same_string(place.joint, "::")) {
		// Two in a row would need a star and brackets.
		if (same_string(place.joint, "->"))
			return;
		place.joint = "->";
	}
	visit(search, place);
}

// The offset of a value's first pointer, however deep it is wrapped.
static bool find_pointer(Dwarf_Die *type, int *steps_left, uint64_t *offset)
{
	if (dwarf_tag(type) == DW_TAG_pointer_type)
		return true;
	Dwarf_Die member, inner;
	for (int end = dwarf_child(type, &member); !end && --*steps_left > 0;
	     end = dwarf_siblingof(&member, &member)) {
		uint64_t at;
		if (dwarf_tag(&member) == DW_TAG_member && type_of(&member, &inner) &&
		    die_number(&member, DW_AT_data_member_location, &at) &&
		    find_pointer(&inner, steps_left, &at)) {
			*offset += at;
			return true;
		}
	}
	return false;
}

static bool read_member(const struct path_search *search, struct value *value, const char *name,
			uint64_t *number)
{
	Dwarf_Die member;
	uint64_t offset;
	return type_child(&value->type, DW_TAG_member, name, &member) &&
	       die_number(&member, DW_AT_data_member_location, &offset) &&
	       read_number(search, value, offset, sizeof(*number), number);
}

// A std::vector of either library, a Vec or a slice: gives its elements' type, start and number.
static bool read_sequence(const struct path_search *search, struct value *value,
			  const struct layout *layout, bool is_library, struct value *first,
			  uint64_t *count)
{
	Dwarf_Die child, pointer;
	uint64_t end, offset = 0;
	if (is_library && starts_with(die_name(&value->type), "Vec<"))
		return type_child(&value->type, DW_TAG_template_type_parameter, "T", &child) &&
		       type_of(&child, &first->type) &&
		       find_pointer(&value->type, &(int){ MAX_NESTING }, &offset) &&
		       read_number(search, value, offset, 8, &first->address) &&
		       read_member(search, value, "len", count);
	if (!layout->fields.len || layout->fields.at[0].tag != DW_TAG_member)
		return false;
	child = layout->fields.at[0].die;
	const char *name = layout->fields.at[0].name;
	bool is_slice = strcmp(name, "data_ptr") == 0 && die_is_rust(&child);
	if ((!is_slice && strcmp(name, "_M_start") != 0 && strcmp(name, "__begin_") != 0) ||
	    !type_of(&child, &pointer) || dwarf_tag(&pointer) != DW_TAG_pointer_type ||
	    !type_of(&pointer, &first->type) ||
	    !read_number(search, value, 0, 8, &first->address) ||
	    !read_number(search, value, 8, 8, &end))
		return false;
	*count = is_slice ? end : (end - first->address) / MAX(type_size(&first->type), 1);
	return is_slice || end >= first->address;
}

// Of the pointers inside the C++ library, only those of smart pointers mean their target.
static bool is_smart_pointer(const char *member)
{
	static const char *const names[] = { "_M_head_impl", "_M_ptr", "_M_data", "__ptr_",
					     "__value_" };
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (strcmp(member, names[i]) == 0)
			return true;
	return false;
}

static void visit_member(struct path_search *search, struct place place, const struct layout *whole,
			 const struct field *member, bool is_library)
{
	if (!place.value.address && member->offset)
		return;
	place.value.type = member->type;
	place.value.address += member->offset;
	const char *name = member->name;
	bool is_rust = whole->is_rust;
	// Rust calls a tuple's members __0, __1 and so on.
	name += is_rust && starts_with(name, "__") && name[2] >= '0' && name[2] <= '9' ? 2 : 0;
	const struct layout *part = layout_of(search->layouts, &place.value.type);
	bool points = part->tag == DW_TAG_pointer_type || part->tag == DW_TAG_reference_type;
	if (is_library || name_is_reserved(name)) {
		if (!is_rust && points && !is_smart_pointer(name))
			return;
		place.is_in_library = true;
	} else if (*name &&
		   !add_part(&place, place.joint, name, points || part->size < whole->size)) {
		return;
	}
	visit(search, place);
}

// A Rust enum. Each variant has one member, a struct with the variant's name.
static void visit_variant(struct path_search *search, struct place place, Dwarf_Die *part)
{
	Dwarf_Die tag, type, variant, chosen = { 0 }, member;
	uint64_t offset, value = 0, its;
	if (die_follow(part, DW_AT_discr, &tag) &&
	    !(type_of(&tag, &type) && die_number(&tag, DW_AT_data_member_location, &offset) &&
	      read_number(search, &place.value, offset, type_size(&type), &value)))
		return;
	for (int end = dwarf_child(part, &variant); !end; end = dwarf_siblingof(&variant, &variant))
		if (dwarf_tag(&variant) == DW_TAG_variant &&
		    (die_number(&variant, DW_AT_discr_value, &its) ? its == value : !chosen.addr))
			chosen = variant;
	if (chosen.addr && dwarf_child(&chosen, &member) == 0 &&
	    type_of(&member, &place.value.type))
		visit(search, place);
}

// These point at a lock or a channel, but are not what anyone calls it.
static bool is_foreign(const struct path_search *search, const char *type)
{
	const char *const *names = search->sought->foreign_types;
	for (; names && *names; names++)
		if (starts_with(type, *names))
			return true;
	size_t length = strcspn(type, "<");
	return (length >= 5 && starts_with(type + length - 5, "Guard")) ||
	       (length >= 4 && starts_with(type + length - 4, "Iter"));
}

static void visit_struct(struct path_search *search, struct place place, struct layout *layout)
{
	Dwarf_Die type = place.value.type;
	bool is_library = layout->is_rust && crates_is_library(search->crates, &type);
	if (is_library && is_foreign(search, die_name(&type)))
		return;
	layout_list_fields(layout, &type);
	struct place elements = place;
	uint64_t count;
	if (read_sequence(search, &place.value, layout, is_library, &elements.value, &count)) {
		if (elements.pointers++ < search->max_pointers)
			visit_elements(search, elements, &count, 1);
		return;
	}
	vec_each(field, &layout->fields) {
		if (search->steps_left-- <= 0)
			return;
		if (field->is_placed)
			visit_member(search, place, layout, field, is_library);
		else if (field->tag == DW_TAG_variant_part)
			visit_variant(search, place, &field->die);
	}
}

// Which member of a union is in use cannot be told, but those of the C library's locks are all one.
static bool is_library_union(Dwarf_Die *type)
{
	Dwarf_Die member;
	return dwarf_child(type, &member) == 0 && name_is_reserved(die_name(&member));
}

static void visit(struct path_search *search, struct place place)
{
	Dwarf_Die *type = &place.value.type;
	struct layout *layout = layout_of(search->layouts, type);
	uint64_t size = layout->size;
	bool is_inside = holds_object(search, place.value.address, size);
	if (search->steps_left-- <= 0 || place.nesting++ > MAX_NESTING)
		return;
	bool is_at_start = place.value.address == search->sought->address;
	// clang leaves it to the C++ library to describe some of its classes.
	if (is_at_start && dwarf_hasattr(type, DW_AT_declaration) && same_string(place.joint, "."))
		offer(search, &place);
	if (!size || (!is_inside && place.pointers == search->max_pointers))
		return;
	switch (layout->tag) {
	case DW_TAG_pointer_type:
	case DW_TAG_reference_type:
	case DW_TAG_rvalue_reference_type:
		// Up to Rust 1.65 a Once is one.
		if (is_at_start && place.is_in_library)
			offer(search, &place);
		visit_pointer(search, place);
		break;
	case DW_TAG_array_type:
		visit_array(search, place);
		break;
	case DW_TAG_structure_type:
	case DW_TAG_class_type:
		visit_struct(search, place, layout);
		break;
	case DW_TAG_union_type:
		if (is_at_start && (place.is_in_library || is_library_union(type)))
			offer(search, &place);
		break;
	default:
		if (is_at_start && (place.is_in_library ||
				    (search->sought->may_be_number && size >= sizeof(uint32_t))))
			offer(search, &place);
	}
}

// `this` and `self` say less than their class.
static bool name_class(struct place *place)
{
	Dwarf_Die class = place->value.type;
	if (dwarf_tag(&class) == DW_TAG_pointer_type && !type_of(&place->value.type, &class))
		return false;
	const char *name = die_name(&class);
	format_array(place->name, "%.*s", (int)strcspn(name, "<"), name);
	place->joint = "::";
	place->needs_member = true;
	return *place->name;
}

void path_search_from(struct path_search *search, const char *name, const struct value *value)
{
	struct place place = { *value, .joint = "." };
	if (strlen(name) >= sizeof(place.name))
		return;
	format_array(place.name, "%s", name);
	if (strcmp(name, die_is_rust(&place.value.type) ? "self" : "this") == 0 &&
	    !name_class(&place))
		return;
	place.telling_length = strlen(place.name);
	visit(search, place);
}

bool path_search_has_good(const struct path_search *search, int pointers)
{
	return search->best.len && search->best_cost <= pointers * COST_OF_POINTER;
}
