#include "symbolize/runtimes/rust/functions.h"

#include "core/map.h"
#include "symbolize/names/demangle.h"
#include "symbolize/runtimes/futex.h"
#include "symbolize/x86_64/decode.h"

enum {
	MAX_FUNCTION_BYTES = 16384,
	MAX_LOCK_BYTES = 1024, // the three that spin take 200 to 400
};

static bool has_text(struct cursor bytes, const char *text)
{
	return bytes.size && memmem(bytes.bytes, bytes.size, text, strlen(text));
}

// Older compilers leave no comment. Linkers put the library's strings near one end or the other.
static bool has_library(const struct image *image)
{
	if (has_text(image_section_bytes(image, image_section(image, ".comment")), "rustc version"))
		return true;
	struct cursor data = image_section_bytes(image, image_section(image, ".rodata"));
	size_t size = MIN(data.size, 2 * MIB);
	const char *text = "library/std/src/";
	return has_text(cursor_over(data.bytes, size), text) ||
	       (data.size > size &&
		has_text(cursor_over(data.bytes + data.size - size, size), text));
}

struct knowledge {
	bool is_known, is_rust;
	struct map functions; // by their start
};

static void knowledge_fini(void *knowledge)
{
	map_fini(&((struct knowledge *)knowledge)->functions);
}

static const struct part knowledge_part = { sizeof(struct knowledge), knowledge_fini };

bool rust_is_in_module(struct module *module)
{
	if (!module || !module_image(module))
		return false;
	struct knowledge *knowledge = module_part(module, &knowledge_part);
	if (!knowledge->is_known)
		knowledge->is_rust = has_library(module_image(module));
	knowledge->is_known = true;
	return knowledge->is_rust;
}

bool rust_is_static(const struct thread_view *thread, uint64_t address)
{
	struct module *module = frame_at(thread, 1).module;
	uint64_t vaddr = address - space_bias_of(thread->process->space, module);
	return vaddr >= module_image(module)->low_vaddr && vaddr < module_image(module)->high_vaddr;
}

// "<std::sync::Once>::call::<F>" becomes "std::sync::Once::call".
static void path_of(const char *symbol, struct text *path)
{
	scoped_text name = { 0 };
	demangle_into(&name, symbol);
	const char *at = text_string(&name);
	int depth = 0;
	for (at += *at == '<'; *at && (depth || *at != ' '); at++) {
		depth += *at == '<';
		if (!depth && *at != '>')
			text_char(path, *at);
		depth -= depth && *at == '>';
	}
	if (ends_with(text_string(path), "::"))
		text_truncate(path, path->len - 2);
}

// The modules between `std` and these change from release to release.
static enum rust_function by_name(const char *symbol)
{
	static const struct {
		const char *crate, *ending;
		enum rust_function function;
	} names[] = {
		{ "std::", "::futex_wait", RUST_FUTEX_WAIT },
		{ "std::", "::Mutex::lock_contended", RUST_LOCK },
		{ "std::", "::RwLock::read_contended", RUST_READ },
		{ "std::", "::RwLock::write_contended", RUST_WRITE },
		{ "std::", "::Condvar::wait", RUST_CONDVAR },
		{ "std::", "::Condvar::wait_timeout", RUST_CONDVAR },
		{ "std::", "::Condvar::wait_optional_timeout", RUST_CONDVAR },
		{ "std::", "::Once::call", RUST_ONCE },
		{ "std::", "::Once::call_inner", RUST_ONCE },
		{ "std::", "::Barrier::wait", RUST_BARRIER },
		{ "std::", "::scoped::scope", RUST_SCOPE },
		{ "parking_lot::", "::RawMutex::lock_slow", RUST_LOT_LOCK },
		{ "parking_lot::", "::RawRwLock::lock_shared_slow", RUST_LOT_READ },
		{ "parking_lot::", "::RawRwLock::lock_exclusive_slow", RUST_LOT_WRITE },
		{ "parking_lot::", "::RawRwLock::wait_for_readers", RUST_LOT_WRITE },
		{ "parking_lot::", "::Condvar::wait_until_internal", RUST_LOT_CONDVAR },
	};
	scoped_text path = { 0 };
	path_of(symbol, &path);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (starts_with(text_string(&path), names[i].crate) &&
		    ends_with(text_string(&path), names[i].ending))
			return names[i].function;
	return RUST_OTHER;
}

struct traits {
	bool spins, swaps, compares;
	bool waits, wakes, wakes_all;
	bool counts_readers, marks_writers;
	enum rust_function by_panic; // or 0
};

static enum rust_function by_message(struct cursor text)
{
	static const struct {
		const char *text;
		enum rust_function function;
	} messages[] = {
		{ "Once instance has previously been poisoned", RUST_ONCE },
		{ "a scoped thread panicked", RUST_SCOPE },
		{ "library/std/src/sync/barrier.rs", RUST_BARRIER },
	};
	for (size_t i = 0; i < ARRAY_SIZE(messages); i++) {
		size_t length = strlen(messages[i].text);
		if (text.size >= length && memcmp(text.bytes, messages[i].text, length) == 0)
			return messages[i].function;
	}
	return 0;
}

// A panic says which file it is in. A crate's folder has its version.
static enum rust_function by_file(struct cursor text, uint64_t length)
{
	static const struct {
		const char *folder, *file;
		enum rust_function function;
	} sleeps[] = {
		{ "/tokio-", "/src/runtime/scheduler/multi_thread/park.rs", RUST_POOL_SLEEP },
		{ "/tokio-", "/src/runtime/park.rs", RUST_TOKIO_PARK },
		{ "/rayon-core-", "/src/sleep/mod.rs", RUST_POOL_SLEEP },
	};
	text.size = length <= MIN(text.size, PATH_MAX) ? length : 0;
	for (size_t i = 0; i < ARRAY_SIZE(sleeps); i++)
		if (has_text(text, sleeps[i].folder) && has_text(text, sleeps[i].file))
			return sleeps[i].function;
	return 0;
}

// Code refers to a message itself, or to a pointer that the loader has filled in.
static enum rust_function by_reference(const struct thread_view *thread, struct module *module,
				       uint64_t vaddr)
{
	const struct image *image = module_image(module);
	uint64_t bias = space_bias_of(thread->process->space, module);
	uint64_t slice[2] = { 0 };
	view_read(thread, bias + vaddr, slice, sizeof(slice));
	struct cursor text = image_at_vaddr(image, slice[0] - bias);
	return by_message(image_at_vaddr(image, vaddr)) ?: by_message(text) ?: by_file(text, slice[1]);
}

static void note_instruction(struct traits *traits, const struct instruction *instruction)
{
	uint32_t number = x86_flow(instruction) == FLOW_NEXT ? (uint32_t)instruction->immediate : 0;
	traits->spins |= instruction->opcode == 0x90 && instruction->repeat;
	traits->swaps |= instruction->opcode == 0x87 && instruction->in_memory;
	traits->compares |= instruction->opcode == 0x0fb1;
	traits->waits |= number == (FUTEX_WAIT_BITSET | FUTEX_PRIVATE_FLAG);
	traits->wakes |= number == (FUTEX_WAKE | FUTEX_PRIVATE_FLAG);
	traits->wakes_all |= number == INT32_MAX;
	traits->counts_readers |= number == 0x3fffffff;
	traits->marks_writers |= number == 0xbfffffff;
}

static enum rust_function by_code(const struct thread_view *thread, struct module *module,
				  struct code_range range)
{
	struct cursor code = image_at_vaddr(module_image(module), range.start);
	code.size = MIN(code.size, MIN(range.end - range.start, MAX_FUNCTION_BYTES));
	struct traits traits = { 0 };
	for (struct instruction next; !traits.by_panic && x86_decode(code, &next);) {
		code.offset += next.length;
		note_instruction(&traits, &next);
		if (next.opcode == 0x8d && next.base == X86_RIP)
			traits.by_panic = by_reference(thread, module,
						       range.start + code.offset +
							       (uint64_t)next.displacement);
	}
	if (traits.by_panic)
		return traits.by_panic;
	if (traits.spins && traits.compares && !traits.wakes && code.size <= MAX_LOCK_BYTES)
		return traits.marks_writers    ? RUST_WRITE
		       : traits.counts_readers ? RUST_READ
		       : traits.swaps	       ? RUST_LOCK
					       : RUST_OTHER;
	// It unlocks the mutex, and locks it again.
	if (traits.swaps && traits.wakes && traits.compares && !traits.spins)
		return traits.wakes_all ? RUST_BARRIER : RUST_CONDVAR;
	if (traits.swaps && traits.wakes && traits.compares && !traits.counts_readers)
		return RUST_INLINED_WAIT;
	return traits.waits && !traits.compares && !traits.swaps ? RUST_FUTEX_WAIT : RUST_OTHER;
}

enum rust_function rust_function_at(const struct thread_view *thread, size_t depth)
{
	struct frame frame = frame_at(thread, depth);
	if (!rust_is_in_module(frame.module))
		return RUST_OTHER;
	struct knowledge *knowledge = module_part(frame.module, &knowledge_part);
	struct code_range range = module_function_range(frame.module, frame.address);
	enum rust_function function = map_get(&knowledge->functions, range.start, 0);
	if (function)
		return function;
	// Even where there are names, the library's code may have been inlined into the user's.
	function = by_name(frame_function(frame));
	if (function == RUST_OTHER)
		function = by_code(thread, frame.module, range);
	map_put(&knowledge->functions, range.start, 0, function);
	return function;
}

size_t rust_find_function(const struct thread_view *thread, enum rust_function function,
			  size_t limit)
{
	for (size_t depth = 1; depth < limit; depth++)
		if (rust_function_at(thread, depth) == function)
			return depth;
	return 0;
}
