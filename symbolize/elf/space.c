#include "symbolize/elf/space.h"

#include "symbolize/elf/module_internal.h"
#include "symbolize/elf/space_internal.h"

// A list that did not have the address is not read again for this many times what it cost.
enum {
	FUTILE_REFRESH_FACTOR = 50
};

struct space *space_new(struct module_cache *cache, const struct space_source *source)
{
	struct space *space = must_calloc(1, sizeof(*space));
	space->cache = cache;
	space->source = *source;
	space->walk = 1;
	return space;
}

void space_free(struct space *space)
{
	if (!space)
		return;
	parts_fini(&space->parts);
	if (space->jit)
		space->jit->has_ended = true;
	vec_each(module, &space->held)
		module_release(*module);
	vec_fini(&space->held);
	vec_fini(&space->mappings);
	text_fini(&space->maps_text);
	free(space);
}

void space_begin_walk(struct space *space)
{
	space->walk++;
}

void space_refresh(struct space *space)
{
	space->refreshed_walk = space->walk;
	scoped_text text = { 0 };
	// A process that has just exited has no list, and its last samples still need the old one.
	if (!space->source.read_maps(space->source.memory.context, &text) || !text.len)
		return;
	scoped_vec struct mappings old = space->mappings;
	space->mappings = (struct mappings){ 0 };
	maps_parse(text.at, &space->mappings);
	vec_each(bound, &old) {
		struct mapping *now = bound->module && !bound->provisional
					      ? maps_find(&space->mappings, bound->start)
					      : NULL;
		if (now && mapping_same_file(now, bound) &&
		    now->start - now->offset == bound->start - bound->offset) {
			now->module = bound->module;
			now->bias = bound->bias;
		}
	}
	vec_each(bound, &old)
		if (bound->provisional && bound->module && bound->module->image)
			space_known_code(space, bound->start);
	struct text previous = space->maps_text;
	space->maps_text = text;
	text = previous;
	space->refreshed_ns = now_ns();
}

struct mapping *space_known_code(struct space *space, uint64_t address)
{
	struct mapping *mapping = maps_find(&space->mappings, address);
	if (!mapping || !mapping->executable)
		return NULL;
	if (!mapping->module)
		bind_module(space, mapping);
	return mapping;
}

static bool can_be_unloaded(const struct mapping *mapping)
{
	const char *name = path_base(mapping->module->path);
	const struct image *image = mapping->module->image;
	return mapping->module->path[0] != '[' && !starts_with(name, "libc.so") &&
	       !starts_with(name, "ld-") &&
	       !(image && (image->header.e_type == ET_EXEC || image_segment(image, PT_INTERP)));
}

// After dlclose(), the next dlopen() usually gets the same addresses.
static bool is_current(struct space *space, struct mapping *mapping)
{
	if (mapping->verified_walk == space->walk || space->refreshed_walk == space->walk)
		return true;
	mapping->verified_walk = space->walk;
	if (module_is_jit(mapping->module) || (mapping->provisional && !mapping->module->image))
		return now_ns() - space->refreshed_ns < SECOND;
	if (!can_be_unloaded(mapping))
		return true;
	const struct image *image = mapping->module->image;
	bool has_id = image && image->build_id_vaddr;
	uint8_t id[MAX_BUILD_ID_BYTES];
	if (has_id ? !memory_read(&space->source.memory, mapping->bias + image->build_id_vaddr, id,
				  image->build_id_size)
		   : !space->source.still_mapped(space->source.memory.context, mapping))
		return false;
	// A file that was overwritten keeps its inode, so the list alone would not tell.
	if (has_id ? memcmp(id, image->build_id, image->build_id_size) != 0
		   : image && image_changed(image))
		mapping->module = NULL;
	return mapping->module;
}

struct mapping *space_code(struct space *space, uint64_t address)
{
	struct mapping *mapping = maps_find(&space->mappings, address);
	bool stale = !mapping || !mapping->executable ||
		     (mapping->module && !is_current(space, mapping));
	// What was listed earlier but never bound may have been replaced since.
	stale = stale || (!mapping->module &&
			  !space->source.still_mapped(space->source.memory.context, mapping));
	if (!stale || space->refreshed_walk == space->walk)
		return space_known_code(space, address);
	int64_t start_ns = now_ns();
	if (start_ns < space->no_refresh_until_ns)
		return NULL;
	space_refresh(space);
	int64_t end_ns = now_ns();
	mapping = space_known_code(space, address);
	if (!mapping)
		space->no_refresh_until_ns = end_ns + (end_ns - start_ns) * FUTILE_REFRESH_FACTOR;
	return mapping;
}

uint64_t space_bias_of(const struct space *space, const struct module *module)
{
	vec_each(mapping, &space->mappings)
		if (mapping->module == module)
			return mapping->bias;
	return 0;
}

bool space_read_code(struct space *space, uint64_t address, void *buffer, size_t size)
{
	const struct mapping *mapping = space_known_code(space, address);
	if (!mapping || !mapping->module->image)
		return mapping && memory_read(&space->source.memory, address, buffer, size);
	struct cursor code = image_at_vaddr(mapping->module->image, address - mapping->bias);
	if (code.size < size)
		return false;
	memcpy(buffer, code.bytes, size);
	return true;
}

// The file whose data segment is the last of these mappings, or has it for its .bss; or 0.
static uint64_t file_of_data(const struct space *space, size_t end)
{
	end -= end && !space->mappings.at[end - 1].inode;
	const struct mapping *data = end ? &space->mappings.at[end - 1] : NULL;
	return data && data->writable && !data->shared ? data->inode : 0;
}

const struct mapping *space_variable(struct space *space, uint64_t address, struct symbol *found)
{
	// An old loader has a hole between its code and its data, which other mappings fill. Data
	// that has been moved to anonymous memory comes within a few mappings after its code.
	enum {
		MAPPINGS_BACK = 6
	};
	size_t end = vec_count_up_to(&space->mappings, address);
	uint64_t file = file_of_data(space, end);
	for (size_t i = end; i > 0 && (file || end - i < MAPPINGS_BACK); i--) {
		struct mapping *code = &space->mappings.at[i - 1];
		if (!code->executable || (file && code->inode && code->inode != file))
			continue;
		if (!code->module)
			bind_module(space, code);
		const struct image *image = code->module->image;
		if (!image || address - code->bias >= image->high_vaddr)
			continue;
		if (!module_prepare(code->module, true) ||
		    !module_symbol(code->module, address - code->bias, found) ||
		    !found->is_variable)
			return NULL;
		found->start += code->bias;
		return code;
	}
	return NULL;
}
