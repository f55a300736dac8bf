#include "instrument/entrances.h"

#include "symbolize/elf/functions.h"

enum {
	MAX_LABELS = 8,
	MAX_TABLE_ENTRIES = 1 << 16,
	// A table ends after this many changes of target outside its function. It may lead to a
	// cold part, but the next table's entries, read from this one's start, lead anywhere.
	MAX_STRAY_ENTRIES = 64,
	SHORT_REACH = 130,
	GRAIN_BYTES = 256,
};

void entrances_fini(struct entrances *entrances)
{
	vec_fini(&entrances->pieces);
	vec_fini(&entrances->found);
}

static bool is_code(const struct image *image, uint64_t vaddr)
{
	for (size_t i = 0; i < image->segment_count; i++) {
		const Elf64_Phdr *segment = &image->segments[i];
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
		    vaddr - segment->p_vaddr < segment->p_filesz)
			return true;
	}
	return false;
}

static bool read_table(struct entrances *entrances, const struct image *image, struct ops *ops,
		       uint64_t table, uint64_t base, size_t width)
{
	struct cursor entries = image_at_vaddr(image, table);
	uint64_t last = 0;
	size_t own = 0, starts = 0;
	for (size_t count = 0, strays = 0; count < MAX_TABLE_ENTRIES && strays < MAX_STRAY_ENTRIES;
	     count++) {
		uint64_t target = base + (uint64_t)cursor_signed(&entries, width);
		bool is_own = ops_contain(ops, target);
		if (entries.failed || !is_code(image, target) || (is_own && !ops_at(ops, target)))
			break;
		if (target != last)
			vec_push(&entrances->found, target);
		strays = is_own ? 0 : strays + (target != last);
		own += is_own;
		starts += !base && target == ops->start;
		last = target;
	}
	// A table of functions may have this one's start too, but nothing else of it.
	ops->loops_by_table |= starts && own > starts;
	return own > 0;
}

// A compiler's table counts from its own start, and one of computed gotos from a label.
bool entrances_add_tables(struct entrances *entrances, const struct image *image, struct ops *ops)
{
	bool any = false;
	vec_each(table, &ops->mentions) {
		// It may be a label in another part of the function.
		if (is_code(image, *table))
			vec_push(&entrances->found, *table);
		for (size_t width = 4; width <= 8; width *= 2)
			any |= read_table(entrances, image, ops, *table, *table, width);
		for (size_t i = 0; i < MIN(ops->labels.len, MAX_LABELS); i++)
			for (size_t width = 2; width <= 8; width *= 2)
				any |= read_table(entrances, image, ops, *table, ops->labels.at[i],
						  width);
		any |= read_table(entrances, image, ops, *table, 0, 8);
	}
	return any;
}

struct search {
	struct entrances *entrances;
	uint64_t low, span;
	uint8_t *grains; // a bit for each that a piece has a part of
};

static void search_init(struct search *search, struct entrances *entrances)
{
	*search = (struct search){ entrances, .low = entrances->pieces.at[0].start };
	search->span = vec_last(&entrances->pieces).end - search->low;
	search->grains = must_calloc(search->span / GRAIN_BYTES / 8 + 1, 1);
	vec_each(piece, &entrances->pieces)
		for (uint64_t grain = (piece->start - search->low) / GRAIN_BYTES;
		     grain <= (piece->end - 1 - search->low) / GRAIN_BYTES; grain++)
			search->grains[grain / 8] |= (uint8_t)(1 << grain % 8);
}

static void search_fini(struct search *search)
{
	free(search->grains);
}

// The piece that has the address, but does not start there.
static inline const struct guarded *piece_around(const struct search *search, uint64_t vaddr)
{
	uint64_t grain = (vaddr - search->low) / GRAIN_BYTES;
	if (vaddr - search->low >= search->span || !(search->grains[grain / 8] >> grain % 8 & 1))
		return NULL;
	const struct entrances *entrances = search->entrances;
	const struct guarded *piece =
		&entrances->pieces.at[vec_count_up_to(&entrances->pieces, vaddr) - 1];
	return vaddr > piece->start && vaddr < piece->end ? piece : NULL;
}

// A piece's own jumps are decoded, and may be redirected.
static void note_jump(const struct search *search, uint64_t from, uint64_t to)
{
	const struct guarded *piece = piece_around(search, to);
	if (piece && (from < piece->start || from >= piece->end))
		vec_push(&search->entrances->found, to);
}

// Moves past the next byte that could start a jump or call with four bytes of distance, and gives
// where that would lead. Looking at bytes is many times faster than decoding.
static inline bool next_near_jump(struct cursor *code, uint64_t vaddr, uint8_t first_byte,
				  uint64_t *target)
{
	size_t length = first_byte == 0x0f ? 6 : 5;
	for (const uint8_t *at; code->offset + length <= code->size &&
				(at = memchr(code->bytes + code->offset, first_byte,
					     code->size - length + 1 - code->offset));) {
		code->offset = (size_t)(at - code->bytes) + 1;
		int32_t distance;
		memcpy(&distance, at + length - sizeof(distance), sizeof(distance));
		*target = vaddr + code->offset - 1 + length + (uint64_t)distance;
		if (length == 5 || (at[1] & 0xf0) == 0x80)
			return true;
	}
	return false;
}

static void find_near_jumps(const struct search *search, struct cursor code, uint64_t vaddr)
{
	static const uint8_t first_bytes[] = { 0xe8, 0xe9, 0x0f };
	for (size_t i = 0; i < ARRAY_SIZE(first_bytes); i++) {
		code.offset = 0;
		for (uint64_t target; next_near_jump(&code, vaddr, first_bytes[i], &target);)
			note_jump(search, vaddr + code.offset - 1, target);
	}
}

void find_calls(const struct image *image, const struct map *targets,
		void (*visit)(uint64_t vaddr, void *context), void *context)
{
	for (size_t i = 0; i < image->segment_count; i++) {
		const Elf64_Phdr *segment = &image->segments[i];
		struct cursor code = image_range(image, segment->p_offset, segment->p_filesz);
		if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
			continue;
		for (uint64_t target; next_near_jump(&code, segment->p_vaddr, 0xe8, &target);)
			if (map_get(targets, target, 0))
				visit(segment->p_vaddr + code.offset - 1, context);
	}
}

void entrances_search_code(struct entrances *entrances, struct cursor code, uint64_t vaddr)
{
	scoped(search_fini) struct search search;
	search_init(&search, entrances);
	find_near_jumps(&search, code, vaddr);
}

// One byte in twenty looks like a short jump, so the function that has it is decoded.
static void find_short_jumps(const struct search *search, struct module *module,
			     const struct guarded *piece, struct code_range near, struct ops *ops)
{
	const struct image *image = module_image(module);
	for (uint64_t at = near.start; at < near.end; at++) {
		struct cursor code = image_at_vaddr(image, at);
		uint64_t opcode = cursor_unsigned(&code, 1);
		uint64_t target = at + 2 + (uint64_t)cursor_signed(&code, 1);
		if (((opcode & 0xf0) != 0x70 && opcode != 0xeb && (opcode & 0xfc) != 0xe0) ||
		    target <= piece->start || target >= piece->end)
			continue;
		struct code_range range = module_function_range(module, at);
		if (range.end <= at || !ops_decode(ops, image, range, 0, MANNERS_PLAIN)) {
			note_jump(search, at, target);
			continue;
		}
		vec_each(op, &ops->list)
			if (op_is_direct_jump(op))
				note_jump(search, op->vaddr, op->target);
		at = range.end - 1;
	}
}

// This covers tables of addresses, and in a file that can be loaded anywhere their relocations.
static void find_pointers(const struct search *search, struct cursor data, uint64_t vaddr)
{
	for (size_t offset = -vaddr % 8; offset + 8 <= data.size; offset += 8) {
		uint64_t word;
		memcpy(&word, data.bytes + offset, sizeof(word));
		const struct guarded *piece = piece_around(search, word);
		if (piece && piece->has_computed_jump)
			vec_push(&search->entrances->found, word);
	}
}

static void note_symbol(const struct function_symbol *symbol, void *entrances)
{
	vec_push(&((struct entrances *)entrances)->found, symbol->start);
}

static void search_module(struct entrances *entrances, struct module *module)
{
	scoped(search_fini) struct search search;
	search_init(&search, entrances);
	scoped(ops_fini) struct ops ops = { 0 };
	bool has_computed_jump = false;
	vec_each(piece, &entrances->pieces) {
		has_computed_jump |= piece->has_computed_jump;
		module_each_function(module, (struct code_range){ piece->start + 1, piece->end },
				     note_symbol, entrances);
		uint64_t before = piece->start - MIN(piece->start, SHORT_REACH);
		find_short_jumps(&search, module, piece,
				 (struct code_range){ before, piece->start }, &ops);
		find_short_jumps(&search, module, piece,
				 (struct code_range){ piece->end, piece->end + SHORT_REACH }, &ops);
	}
	const struct image *image = module_image(module);
	for (size_t i = 0; i < image->segment_count; i++) {
		const Elf64_Phdr *segment = &image->segments[i];
		struct cursor bytes = image_range(image, segment->p_offset, segment->p_filesz);
		if (segment->p_type != PT_LOAD || !(has_computed_jump || segment->p_flags & PF_X))
			continue;
		if (segment->p_flags & PF_X)
			find_near_jumps(&search, bytes, segment->p_vaddr);
		if (has_computed_jump)
			find_pointers(&search, bytes, segment->p_vaddr);
		image_forget(bytes);
	}
}

static void entrances_fini_part(void *entrances)
{
	entrances_fini(entrances);
}

static bool has_same_pieces(const struct entrances *a, const struct entrances *b)
{
	for (size_t i = 0; a->pieces.len == b->pieces.len && i < a->pieces.len; i++)
		if (a->pieces.at[i].start != b->pieces.at[i].start ||
		    a->pieces.at[i].end != b->pieces.at[i].end ||
		    a->pieces.at[i].has_computed_jump != b->pieces.at[i].has_computed_jump)
			return false;
	return a->pieces.len == b->pieces.len;
}

// Each program that a script starts has the same pieces in its C library.
void entrances_search(struct entrances *entrances, struct module *module)
{
	static const struct part part = { sizeof(struct entrances), entrances_fini_part };
	struct entrances *last = module_part(module, &part);
	if (!has_same_pieces(last, entrances)) {
		last->pieces.len = last->found.len = 0;
		vec_each(piece, &entrances->pieces)
			vec_push(&last->pieces, *piece);
		search_module(last, module);
	}
	vec_each(vaddr, &last->found)
		vec_push(&entrances->found, *vaddr);
}
