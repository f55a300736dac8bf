#include "instrument/emit.h"

#include "instrument/hip_calls.h"
#include "instrument/imports.h"
#include "instrument/mpi_calls.h"
#include "instrument/windows.h"
#include "symbolize/x86_64/regs.h"

static const char stub[] = {
#include "stub.inc"
};

enum {
	MAX_PROBE_BYTES = 36,
	MAX_NAME_BYTES = 4096,
};

struct emitter {
	const struct plan *plan;
	struct patch *patch;
	uint64_t base;
	int32_t state;
	VEC(struct region_place) places;
	// For the piece in hand: where each step's code starts.
	const struct piece *piece;
	const struct step *steps;
	VEC(uint32_t) labels;
	bool is_out_of_reach;
};

#define BYTES(emitter, ...)                                                                        \
	text_bytes(&(emitter)->patch->region, (uint8_t[]){ __VA_ARGS__ },                          \
		   sizeof((uint8_t[]){ __VA_ARGS__ }))

static uint32_t here(const struct emitter *emitter)
{
	return (uint32_t)emitter->patch->region.len;
}

static int32_t narrow(struct emitter *emitter, uint64_t value)
{
	emitter->is_out_of_reach |= (uint64_t)(int32_t)value != value;
	return (int32_t)value;
}

static void add_int(struct emitter *emitter, uint64_t value)
{
	text_bytes(&emitter->patch->region, &(int32_t){ narrow(emitter, value) }, sizeof(int32_t));
}

// The last four bytes of an instruction, which lead to that address of the module's.
static void add_reference(struct emitter *emitter, uint64_t vaddr)
{
	add_int(emitter, vaddr - (emitter->base + here(emitter) + sizeof(int32_t)));
}

static void begin_place(struct emitter *emitter, uint64_t origin)
{
	vec_push(&emitter->places, { here(emitter), narrow(emitter, origin - emitter->base) });
}

// Where the code of that address is now: in this piece's trampolines, or where it was.
static uint64_t now_at(const struct emitter *emitter, uint64_t vaddr)
{
	size_t count =
		sorted_count_up_to(emitter->steps, emitter->labels.len, sizeof(struct step), vaddr);
	return count && emitter->steps[count - 1].vaddr == vaddr
		       ? emitter->base + emitter->labels.at[count - 1]
		       : vaddr;
}

static void add_jump(struct emitter *emitter, uint64_t vaddr)
{
	BYTES(emitter, 0xe9);
	add_reference(emitter, vaddr);
}

// Copies an instruction. With `extension`, it becomes that member of the group ff: a jump or a
// push.
static void add_copy(struct emitter *emitter, uint64_t vaddr, const struct instruction *step,
		     int extension)
{
	uint8_t bytes[16];
	memcpy(bytes, image_at_vaddr(module_image(emitter->plan->module), vaddr).bytes,
	       step->length);
	// notrack and bnd mean nothing to a push.
	size_t skipped = extension && (bytes[0] == 0x3e || bytes[0] == 0xf2);
	if (extension)
		bytes[step->modrm_offset] =
			(uint8_t)((bytes[step->modrm_offset] & 0xc7) | extension << 3);
	if (step->in_memory && step->base == X86_RIP) {
		int32_t moved = narrow(emitter, (uint64_t)step->displacement + vaddr + skipped -
							(emitter->base + here(emitter)));
		memcpy(bytes + step->modrm_offset + 1, &moved, sizeof(moved));
	}
	text_bytes(&emitter->patch->region, bytes + skipped, step->length - skipped);
}

// Where a jump through the stack leads, now that sp is below the red zone.
static void add_push_from_stack(struct emitter *emitter, uint64_t vaddr,
				const struct instruction *step)
{
	const uint8_t *bytes = image_at_vaddr(module_image(emitter->plan->module), vaddr).bytes;
	BYTES(emitter, (uint8_t)(0x40 | step->index >> 3 << 1), 0xff, 0xb4,
	      bytes[step->modrm_offset + 1]);
	add_int(emitter, (uint64_t)step->displacement + RED_ZONE_BYTES);
}

static void begin_probe(struct emitter *emitter)
{
	BYTES(emitter, 0x48, 0x8d, 0x64, 0x24, 0x80); // lea -128(%rsp), %rsp
}

static void add_push(struct emitter *emitter, uint64_t value)
{
	if (value < 0x80) {
		BYTES(emitter, 0x6a, (uint8_t)value);
		return;
	}
	BYTES(emitter, 0x68);
	add_int(emitter, value);
}

static void end_probe(struct emitter *emitter, enum probe probe, uint64_t function)
{
	add_push(emitter, function - emitter->base);
	add_push(emitter, probe);
	BYTES(emitter, 0xe8);
	add_reference(emitter, emitter->base + patch_head(emitter->patch)->region.probe);
}

static void add_probe(struct emitter *emitter, enum probe probe, uint64_t function, uint64_t value)
{
	begin_probe(emitter);
	add_push(emitter, value);
	end_probe(emitter, probe, function);
}

// A goroutine's stack has no room for the stub, and at a function's entry the flags are free.
static void add_go_count(struct emitter *emitter, uint32_t function)
{
	BYTES(emitter, 0x50, 0x48, 0x8b, 0x05); // push %rax; mov counts(%rip), %rax
	add_reference(emitter, emitter->base + (uint64_t)emitter->state +
				       offsetof(struct module_state, counts));
	BYTES(emitter, 0x48, 0x85, 0xc0, 0x74, 0x08); // test %rax, %rax; jz to the pop
	BYTES(emitter, 0xf0, 0x48, 0xff, 0x80);	      // lock incq function(%rax)
	add_int(emitter, function * sizeof(uint64_t));
	BYTES(emitter, 0x58); // pop %rax
}

static uint32_t entry_value(const struct choice *choice, uint32_t function)
{
	if (!choice_is_api_call(choice, function))
		return function;
	const char *name = choice->functions.at[function].name;
	return function | FUNCTION_OF_API |
	       (choice->library == LIBRARY_HIP ? hip_stack_words(name) << STACK_WORDS_SHIFT
					       : mpi_entry_bits(name));
}

static void add_entry(struct emitter *emitter)
{
	const struct piece *piece = emitter->piece;
	begin_place(emitter, piece->start);
	if (piece->hook)
		add_probe(emitter, piece->hook, piece->identity, 0);
	if (piece->entry && emitter->plan->is_go)
		add_go_count(emitter, piece->function);
	else if (piece->entry)
		add_probe(emitter, piece->entry, piece->identity,
			  entry_value(emitter->plan->choice, piece->function));
}

static void add_exit(struct emitter *emitter, const struct step *step,
		     const struct instruction *decoded)
{
	uint64_t identity = emitter->piece->identity;
	if (emitter->piece->hook == PROBE_EXEC)
		add_probe(emitter, PROBE_EXEC_FAILED, identity, 0);
	if (!emitter->piece->wants_exits)
		return;
	begin_probe(emitter);
	if (step->probe == PROBE_JUMP_THROUGH) {
		BYTES(emitter, 0xff, 0x35); // push slot(%rip)
		add_reference(emitter, step->destination);
	} else if (step->probe == PROBE_JUMP_COMPUTED && decoded->base != X86_SP) {
		add_copy(emitter, step->vaddr, decoded, 6);
	} else if (step->probe == PROBE_JUMP_COMPUTED && decoded->in_memory) {
		add_push_from_stack(emitter, step->vaddr, decoded);
	} else {
		add_push(emitter,
			 step->probe == PROBE_JUMP ? step->destination - emitter->base : 0);
	}
	end_probe(emitter, step->probe, identity);
}

// The callee finds the return address that it always had.
static void add_return_address(struct emitter *emitter, uint64_t vaddr)
{
	BYTES(emitter, 0x50, 0x50, 0x48, 0x8d, 0x05); // push %rax, twice; lea vaddr(%rip), %rax
	add_reference(emitter, vaddr);
	BYTES(emitter, 0x48, 0x89, 0x44, 0x24, 0x08, 0x58); // mov %rax, 8(%rsp); pop %rax
}

// In place of a jump to a part that has no room for a probe: its code, up to its return.
static void add_copied_part(struct emitter *emitter, const struct step *step, uint64_t vaddr)
{
	struct instruction decoded;
	for (bool returns = false; !returns; vaddr += decoded.length) {
		x86_decode(image_at_vaddr(module_image(emitter->plan->module), vaddr), &decoded);
		returns = x86_flow(&decoded) == FLOW_RETURN;
		begin_place(emitter, vaddr);
		if (returns)
			add_exit(emitter, step, &decoded);
		add_copy(emitter, vaddr, &decoded, 0);
	}
}

static void add_branch(struct emitter *emitter, const struct step *step,
		       const struct instruction *decoded, uint64_t target)
{
	uint8_t condition = decoded->opcode & 0x0f;
	if (!step->probe) {
		BYTES(emitter, 0x0f, 0x80 | condition);
		add_reference(emitter, target);
		return;
	}
	BYTES(emitter, 0x70 | (condition ^ 1), 0);
	uint32_t after = here(emitter);
	if (step->probe == PROBE_RETURN) {
		add_copied_part(emitter, step, target);
	} else {
		add_exit(emitter, step, decoded);
		add_jump(emitter, target);
	}
	emitter->patch->region.at[after - 1] = (char)(here(emitter) - after);
}

// Returns whether the code after it can follow.
static bool add_step(struct emitter *emitter, const struct step *step)
{
	struct instruction decoded;
	x86_decode(image_at_vaddr(module_image(emitter->plan->module), step->vaddr), &decoded);
	enum flow flow = x86_flow(&decoded);
	uint64_t next = step->vaddr + step->length, target = next + (uint64_t)decoded.immediate;
	begin_place(emitter, step->vaddr);
	if (step->is_return_site)
		add_probe(emitter, PROBE_RETURNED, step->vaddr, 0);
	if (step->probe == PROBE_RETURN && flow == FLOW_JUMP) {
		add_copied_part(emitter, step, target);
		return false;
	}
	if (step->probe && flow != FLOW_BRANCH)
		add_exit(emitter, step, &decoded);
	if (flow == FLOW_CALL || flow == FLOW_CALL_INDIRECT)
		add_return_address(emitter, next);
	if (flow == FLOW_BRANCH)
		add_branch(emitter, step, &decoded, now_at(emitter, target));
	else if (flow == FLOW_JUMP || flow == FLOW_CALL)
		add_jump(emitter, flow == FLOW_JUMP ? now_at(emitter, target) : target);
	else
		add_copy(emitter, step->vaddr, &decoded, flow == FLOW_CALL_INDIRECT ? 4 : 0);
	return flow == FLOW_NEXT || flow == FLOW_BRANCH;
}

static void add_trampolines(struct emitter *emitter)
{
	const struct piece *piece = emitter->piece;
	if (emitter->steps[0].vaddr == piece->start && (piece->entry || piece->hook))
		add_entry(emitter);
	for (size_t i = 0; i < piece->step_count; i++) {
		const struct step *step = &emitter->steps[i];
		uint64_t next = step->vaddr + step->length;
		emitter->labels.at[i] = here(emitter);
		if (step->is_padding || !add_step(emitter, step) ||
		    (i + 1 < piece->step_count && step[1].vaddr == next))
			continue;
		begin_place(emitter, next);
		add_jump(emitter, next);
	}
}

static void add_change(struct emitter *emitter, uint64_t vaddr, const uint8_t *after, size_t size,
		       bool is_island)
{
	struct code_change change = { narrow(emitter, vaddr - emitter->base), (uint8_t)size,
				      .is_island = is_island };
	memcpy(change.before, image_at_vaddr(module_image(emitter->plan->module), vaddr).bytes,
	       size);
	memcpy(change.after, after, size);
	vec_push(&emitter->patch->changes, change);
}

static void add_inlet(struct emitter *emitter, const struct step *step, uint32_t label)
{
	uint64_t at = step->vaddr;
	if (step->inlet_bytes == SHORT_JUMP_BYTES) {
		add_change(emitter, at, (uint8_t[]){ 0xeb, (uint8_t)step->island },
			   SHORT_JUMP_BYTES, false);
		at += SHORT_JUMP_BYTES + (uint64_t)step->island;
	}
	uint8_t jump[NEAR_JUMP_BYTES] = { 0xe9 };
	memcpy(jump + 1, &(int32_t){ narrow(emitter, emitter->base + label - (at + sizeof(jump))) },
	       sizeof(int32_t));
	add_change(emitter, at, jump, sizeof(jump), at != step->vaddr);
}

static int compare_changes(const void *a, const void *b)
{
	return COMPARE(((const struct code_change *)a)->offset,
		       ((const struct code_change *)b)->offset);
}

// Over each byte of a moved instruction that no jump has taken, unless it is on the next page.
static void add_traps(struct emitter *emitter, size_t first_change)
{
	const struct piece *piece = emitter->piece;
	scoped_free bool *is_taken = must_calloc(piece->padded_end - piece->start, sizeof(bool));
	for (size_t i = first_change; i < emitter->patch->changes.len; i++) {
		const struct code_change *change = &emitter->patch->changes.at[i];
		memset(is_taken + (emitter->base + (uint64_t)change->offset - piece->start), true,
		       change->size);
	}
	for (const struct step *step = emitter->steps; step < emitter->steps + piece->step_count;
	     step++)
		for (uint64_t at = step->vaddr;
		     at < step->vaddr + step->length && at / PAGE_BYTES == step->vaddr / PAGE_BYTES;
		     at++)
			if (!is_taken[at - piece->start])
				add_change(emitter, at, (uint8_t[]){ 0xcc }, 1, false);
}

// The first pass finds the labels, and the second uses them. No length depends on one.
static void add_piece(struct emitter *emitter, const struct piece *piece, bool with_traps)
{
	struct patch *patch = emitter->patch;
	uint32_t start = here(emitter);
	size_t places = emitter->places.len, first_change = patch->changes.len;
	emitter->piece = piece;
	emitter->steps = emitter->plan->steps.at + piece->first_step;
	emitter->labels.len = 0;
	vec_extend(&emitter->labels, piece->step_count);
	add_trampolines(emitter);
	text_truncate(&patch->region, start);
	emitter->places.len = places;
	add_trampolines(emitter);
	for (size_t i = 0; i < piece->step_count; i++) {
		const struct step *step = &emitter->steps[i];
		if (step->inlet_bytes)
			add_inlet(emitter, step,
				  step->vaddr == piece->start ? start : emitter->labels.at[i]);
		else if (!step->is_padding)
			vec_push(&patch->transfers, { step->vaddr, emitter->labels.at[i] });
	}
	if (with_traps && !emitter->is_out_of_reach)
		add_traps(emitter, first_change);
	qsort(patch->changes.at + first_change, patch->changes.len - first_change,
	      sizeof(struct code_change), compare_changes);
}

size_t plan_region_bytes(const struct plan *plan, bool with_traps)
{
	size_t size = sizeof(stub) + PAGE_BYTES;
	vec_each(piece, &plan->pieces)
		size += (size_t)(!!piece->entry + !!piece->hook) *
			(MAX_PROBE_BYTES + sizeof(struct region_place));
	vec_each(step, &plan->steps)
		size += step->length + 24 + 2 * sizeof(struct region_place) +
			(size_t)(2 * !!step->probe + step->is_return_site) * MAX_PROBE_BYTES +
			((step->inlet_bytes ? 2 : 0) + (with_traps ? step->length : 0)) *
				sizeof(struct code_change) +
			(step->probe == PROBE_RETURN) * step->destination *
				(1 + sizeof(struct region_place));
	return roundup(size, PAGE_BYTES);
}

// Returns its offset.
static uint32_t add_table(struct emitter *emitter, const void *entries, size_t size)
{
	while (here(emitter) % 8)
		BYTES(emitter, 0xcc);
	uint32_t offset = here(emitter);
	if (size)
		text_bytes(&emitter->patch->region, entries, size);
	return offset;
}

bool plan_emit(const struct plan *plan, uint64_t base, int32_t state, bool with_traps,
	       struct patch *patch)
{
	const struct image *image = module_image(plan->module);
	struct emitter emitter = { plan, patch, base, .state = state };
	*patch = (struct patch){ 0 };
	text_bytes(&patch->region, stub, sizeof(stub));
	if (plan->is_for_rewriting && image_is_program(image)) {
		patch->start = here(&emitter);
		begin_place(&emitter, image->header.e_entry);
		add_probe(&emitter, PROBE_START, image->header.e_entry, 0);
		add_jump(&emitter, image->header.e_entry);
	}
	vec_each(piece, &plan->pieces)
		if (piece->step_count)
			add_piece(&emitter, piece, with_traps);
	struct stub_head head = *patch_head(patch);
	struct code_range plt = section_range(image, ".plt");
	head.state = state;
	head.plt_start = plt.end ? narrow(&emitter, plt.start - base) : 0;
	head.plt_end = plt.end ? narrow(&emitter, plt.end - base) : 0;
	if (plan->choice->library) {
		head.module_start = narrow(&emitter, image->low_vaddr - base);
		head.module_end = narrow(&emitter, image->high_vaddr - base);
	}
	if (api_of_library(plan->choice->library) == API_MPI)
		head.mpi = mpi_library_of(image, base);
	head.region.stub_size = sizeof(stub);
	head.region.place_count = (uint32_t)emitter.places.len;
	head.region.places = add_table(&emitter, emitter.places.at,
				       emitter.places.len * sizeof(struct region_place));
	head.change_count = plan->is_for_rewriting ? 0 : (uint32_t)patch->changes.len;
	head.changes = add_table(&emitter, patch->changes.at,
				 head.change_count * sizeof(struct code_change));
	head.region.size = here(&emitter);
	*patch_head(patch) = head;
	vec_fini(&emitter.places);
	vec_fini(&emitter.labels);
	return !emitter.is_out_of_reach;
}

void patch_fini(struct patch *patch)
{
	text_fini(&patch->region);
	vec_fini(&patch->changes);
	vec_fini(&patch->transfers);
}

uint32_t plan_emit_names(const struct plan *plan, const char *module_name, struct text *out)
{
	uint32_t chunks = 0, count = (uint32_t)MIN(plan->choice->functions.len, MAX_FUNCTIONS);
	scoped_free struct names *names = must_malloc(sizeof(*names));
	for (uint32_t next = 0; next < count; chunks++) {
		memset(names, 0, sizeof(*names));
		format_to(names->text, NAME_MAX + 1, "%s", module_name);
		size_t used = strlen(names->text) + 1;
		for (names->first = next; next < count; next++, names->count++) {
			const char *name = plan->choice->functions.at[next].name;
			size_t length = strnlen(name, MAX_NAME_BYTES);
			if (used + length >= sizeof(names->text))
				break;
			memcpy(names->text + used, name, length);
			used += length + 1;
		}
		text_bytes(out, names, sizeof(*names));
	}
	return chunks;
}
