#include "symbolize/runtimes/futex.h"

#include <inttypes.h>

#include "symbolize/names/demangle.h"
#include "symbolize/x86_64/loops.h"

static bool read_around(struct futex *futex)
{
	if (view_read(futex->thread, futex->address - FUTEX_AROUND_BYTES, futex->around,
		      sizeof(futex->around)))
		return true;
	size_t before = MIN(futex->address % PAGE_BYTES, FUTEX_AROUND_BYTES);
	memset(futex->around, 0, sizeof(futex->around));
	return memory_read_some(&futex->thread->process->space->source.memory,
				futex->address - before,
				futex->around + FUTEX_AROUND_BYTES - before,
				before + FUTEX_AROUND_BYTES) > before;
}

bool futex_is_from_outside_libc(const struct thread_view *thread)
{
	struct frame frame = frame_at(thread, 0);
	const struct image *image = frame.module ? module_image(frame.module) : NULL;
	return symbol_is(frame_function(frame), "syscall") ||
	       (image && x86_ends_generic_syscall(
				 image_at_vaddr(image, frame.address - GENERIC_SYSCALL_BYTES)));
}

bool futex_init(struct futex *futex, struct thread_view *thread)
{
	const uint64_t *args = thread->call.args;
	*futex = (struct futex){
		.thread = thread,
		.address = args[0],
		.value = (uint32_t)args[2],
		.command = (int)(args[1] & FUTEX_CMD_MASK),
		.is_private = args[1] & FUTEX_PRIVATE_FLAG,
		.is_from_outside_libc = futex_is_from_outside_libc(thread),
	};
	thread->wait.shared = !futex->is_private;
	return read_around(futex);
}

uint32_t futex_word(const struct futex *futex, int offset)
{
	uint32_t word;
	memcpy(&word, futex->around + FUTEX_AROUND_BYTES + offset, sizeof(word));
	return word;
}

uint64_t futex_pointer(const struct futex *futex, int offset)
{
	return (uint64_t)futex_word(futex, offset + 4) << 32 | futex_word(futex, offset);
}

const struct wait_kind *futex_found(struct futex *futex, const struct wait_kind *kind, int offset)
{
	futex->thread->wait.address = futex->address - (uint64_t)offset;
	return kind;
}

static struct owner read_owner_word(struct thread_view *waiter)
{
	uint32_t word = 0;
	view_read(waiter, waiter->object.address, &word, sizeof(word));
	word &= FUTEX_TID_MASK;
	return word < MAX_TID ? (struct owner){ (int)word, word } : (struct owner){ 0 };
}

void futex_set_owner_word(struct thread_view *thread, uint64_t address)
{
	static const struct object_reader reader = { .owner = read_owner_word };
	thread->object.reader = &reader;
	thread->object.address = address;
}

void futex_variable_name(const struct symbol *symbol, struct text *out)
{
	scoped_text name = { 0 };
	demangle_into(&name, symbol->name);
	// gcc numbers a function's static variables: lock.0.
	char *dot = strrchr(name.at, '.');
	if (dot && dot[1] && !dot[1 + strspn(dot + 1, "0123456789")])
		text_truncate(&name, (size_t)(dot - name.at));
	const char *prefix = "guard variable for ";
	text_add(out, name.at + (starts_with(name.at, prefix) ? strlen(prefix) : 0));
}

void futex_name_variable(struct thread_view *thread)
{
	struct wait *wait = &thread->wait;
	struct symbol symbol;
	// The word is certain, and the object's start is worked out from it.
	uint64_t word = thread->call.args[0];
	bool has_word = wait->in_memory && word - wait->address <= FUTEX_AROUND_BYTES;
	if (wait->name || !wait->address ||
	    !space_variable(thread->process->space, has_word ? word : wait->address, &symbol))
		return;
	wait->address = MAX(wait->address, symbol.start);
	scoped_text name = { 0 };
	futex_variable_name(&symbol, &name);
	if (wait->address != symbol.start)
		text_printf(&name, "+0x%" PRIx64, wait->address - symbol.start);
	wait_set_name(wait, name.at);
}

bool futex_word_changed(const struct thread_view *thread)
{
	const uint64_t *args = thread->call.args;
	uint64_t command = args[1] & FUTEX_CMD_MASK;
	uint32_t word;
	return thread->call.number == SYS_futex &&
	       (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) &&
	       view_read(thread, args[0], &word, sizeof(word)) && word != (uint32_t)args[2];
}
