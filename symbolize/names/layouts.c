#include "symbolize/names/layouts.h"

#include <dwarf.h>

enum {
	MAX_FIELDS = 20000 // more than one search looks at
};

struct layout *layout_of(struct layouts *layouts, Dwarf_Die *type)
{
	struct layout *layout = map_get_pointer(&layouts->by_entry, (uintptr_t)type->addr, 0);
	if (layout)
		return layout;
	layout = must_malloc(sizeof(*layout));
	*layout = (struct layout){ dwarf_tag(type), type_size(type), .is_rust = die_is_rust(type) };
	map_put_pointer(&layouts->by_entry, (uintptr_t)type->addr, 0, layout);
	return layout;
}

void layout_list_fields(struct layout *layout, Dwarf_Die *type)
{
	if (layout->has_fields)
		return;
	layout->has_fields = true;
	Dwarf_Die child;
	for (int end = dwarf_child(type, &child); !end && layout->fields.len < MAX_FIELDS;
	     end = dwarf_siblingof(&child, &child)) {
		struct field field = { child, .tag = dwarf_tag(&child) };
		field.is_placed = (field.tag == DW_TAG_member || field.tag == DW_TAG_inheritance) &&
				  die_number(&child, DW_AT_data_member_location, &field.offset) &&
				  type_of(&child, &field.type);
		field.name = field.tag == DW_TAG_member ? die_name(&child) : "";
		vec_push(&layout->fields, field);
	}
}

void layouts_fini(struct layouts *layouts)
{
	size_t position = 0;
	for (struct layout *layout; (layout = map_next_pointer(&layouts->by_entry, &position));)
		vec_fini(&layout->fields);
	map_fini_freeing(&layouts->by_entry);
}
