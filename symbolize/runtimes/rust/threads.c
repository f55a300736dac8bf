#include "symbolize/runtimes/rust/threads.h"

#include "symbolize/runtimes/control_block.h"
#include "symbolize/runtimes/rust/functions.h"

enum {
	MAX_LOCALS_BYTES = 16384,
	KERNEL_NAME_BYTES = 16,
	MAX_NAME_BYTES = 256,
	MAIN_THREAD_ID = 1,
};

// std::thread::Thread's inside.
struct identity {
	uint64_t id;
	uint64_t name, name_bytes; // with its NUL
};

// The C library puts a new thread's storage between its stack and its control block.
bool rust_read_locals(const struct thread_view *thread, struct words *locals)
{
	uint64_t start = thread->backtrace.outermost_sp & -(uint64_t)8;
	if (thread->is_main || thread->backtrace.quality == UNWIND_TRUNCATED)
		return false;
	words_read(thread, start, start + MAX_LOCALS_BYTES, locals);
	for (size_t i = 0; i < locals->len; i++)
		if (locals->at[i] == start + 8 * i &&
		    control_block_thread_id(&thread->process->space->source.memory,
					    locals->at[i]) == thread->own_tid) {
			locals->len = i;
			return true;
		}
	locals->len = 0;
	return false;
}

// Two counts of references; the id and the name, in either order; and a futex. Later releases tag
// the name.
static bool parse_identity(const uint64_t words[7], struct identity *out)
{
	static const struct {
		int id, name, parker;
	} layouts[] = { { 2, 3, 5 }, { 4, 2, 5 }, { 5, 3, 6 } };
	for (size_t i = 0; is_count(words[0]) && words[1] == 1 && i < ARRAY_SIZE(layouts); i++) {
		*out = (struct identity){ words[layouts[i].id], words[layouts[i].name],
					  words[layouts[i].name + 1] };
		if (out->id && out->id < UINT32_MAX &&
		    (!out->name || out->name > UINT32_MAX / 4096) &&
		    (uint32_t)words[layouts[i].parker] + 1 <= 2)
			return true;
	}
	return false;
}

// Storage points at the counts, or past them.
static bool read_identity(const struct thread_view *thread, uint64_t pointer, struct identity *out)
{
	uint64_t words[9];
	return could_be_pointer(pointer) && view_read(thread, pointer - 16, words, sizeof(words)) &&
	       (parse_identity(words, out) || parse_identity(words + 2, out));
}

// The library's thread_start comes right after the C library's frames.
static bool was_started_by_rust(const struct thread_view *thread)
{
	for (size_t depth = thread->backtrace.frames.len; depth-- > 0;)
		if (!frame_is_in_system(frame_at(thread, depth)))
			return rust_is_in_module(frame_at(thread, depth).module);
	return false;
}

static bool read_name(const struct thread_view *thread, const struct identity *identity,
		      struct text *name)
{
	char bytes[MAX_NAME_BYTES];
	size_t size = identity->name_bytes;
	if (!identity->name || size <= KERNEL_NAME_BYTES || size > sizeof(bytes) ||
	    !view_read(thread, identity->name, bytes, size) || strnlen(bytes, size) != size - 1)
		return false;
	text_add(name, bytes);
	return true;
}

bool rust_name_thread(struct thread_view *thread, struct text *name)
{
	enum {
		MAX_TRIES = 4 // the first sightings may come before the thread has set itself up
	};
	static const struct part tries_part = { .size = sizeof(int) };
	if (thread->is_main || !was_started_by_rust(thread))
		return false;
	int *tries = part_of(&thread->parts, &tries_part);
	scoped_vec struct words locals = { 0 };
	if (*tries == MAX_TRIES || (++*tries && !rust_read_locals(thread, &locals)))
		return false;
	struct identity identity;
	for (size_t i = locals.len; i-- > 0;)
		if (read_identity(thread, locals.at[i], &identity) &&
		    read_name(thread, &identity, name))
			return true;
	return false;
}

// Up to 1.80 the owner is the address of a thread-local variable, which lies below a control block.
static bool owns_address(const struct thread_view *thread, uint64_t address)
{
	scoped_vec struct words words = { 0 };
	address &= -(uint64_t)8;
	words_read(thread, address, address + MAX_LOCALS_BYTES, &words);
	for (size_t i = 0; i < words.len; i++) {
		int tid = words.at[i] == address + 8 * i
				  ? control_block_thread_id(&thread->process->space->source.memory,
							    words.at[i])
				  : 0;
		if (tid)
			return tid == thread->own_tid;
	}
	return false;
}

// A program's start gives out the first id. A library has no such start.
static bool is_main_of_rust_program(const struct thread_view *thread)
{
	bool is_in_rust = false;
	vec_each(frame, &thread->backtrace.frames)
		is_in_rust |= frame_is_in_program(*frame) && rust_is_in_module(frame->module);
	return thread->is_main && is_in_rust;
}

bool rust_thread_is(const struct thread_view *thread, uint64_t owner)
{
	if (owner > UINT32_MAX)
		return owns_address(thread, owner);
	if (thread->is_main)
		return owner == MAIN_THREAD_ID && is_main_of_rust_program(thread);
	scoped_vec struct words locals = { 0 };
	// The id is there by itself too.
	if (!rust_read_locals(thread, &locals) || !words_contain(&locals, owner))
		return false;
	struct identity identity;
	for (size_t i = locals.len; i-- > 0;)
		if (read_identity(thread, locals.at[i], &identity) && identity.id == owner)
			return true;
	return false;
}
