#include "instrument/manners.h"

#include "symbolize/elf/functions.h"

// With -fnon-call-exceptions, as in Ada, an exception table has stretches of code without a call.
static bool catches_faults(struct module *module)
{
	const struct image *image = module_image(module);
	scoped_vec struct landings landings = { 0 };
	scoped(ops_fini) struct ops ops = { 0 };
	size_t count =
		image_section(image, ".gcc_except_table") ? module_unwind_entry_count(module) : 0;
	for (size_t i = 0; i < count; i++) {
		landings.len = 0;
		module_landings_by_rank(module, i, &landings);
		vec_each(landing, &landings) {
			struct cursor end = image_at_vaddr(image, landing->end - MAX_CALL_BYTES);
			bool has_call =
				end.size < MAX_CALL_BYTES || x86_call_before(end.bytes).direct ||
				!ops_decode(&ops, image,
					    (struct code_range){ landing->start, landing->end }, 0,
					    MANNERS_PLAIN);
			vec_each(op, &ops.list)
				has_call |= op_is_call(op);
			if (!has_call)
				return true;
		}
	}
	return false;
}

enum manners manners_of(struct module *module)
{
	struct known {
		bool is_known, catches_faults;
	};
	static const struct part part = { .size = sizeof(struct known) };
	struct known *known = module_part(module, &part);
	if (!known->is_known)
		*known = (struct known){ true, catches_faults(module) };
	return known->catches_faults ? MANNERS_CATCH_FAULTS : MANNERS_PLAIN;
}
