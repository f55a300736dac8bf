// Which slot is this thread's, and memory for it.
#include <asm/prctl.h>

#include "instrument/stub/stub.h"

enum {
	MAX_ATTEMPTS = 64,
	MAX_NESTED_SLOTS = 4,
};

uint32_t slot_take_chunk(struct arena *arena, const struct slot *slot)
{
	return arena_take_chunk(arena, arena->chunk_count, slot->pid);
}

uint32_t slot_take_room(struct arena *arena, struct slot *slot, uint32_t size)
{
	if (slot->room_end - slot->room < size) {
		uint32_t chunk = slot_take_chunk(arena, slot);
		if (!chunk)
			return 0;
		slot->room = chunk;
		slot->room_end = chunk + CHUNK_BYTES;
	}
	return __atomic_fetch_add(&slot->room, size, __ATOMIC_RELAXED);
}

static uint32_t new_slot(struct arena *arena, uint32_t pid, uint32_t tid)
{
	uint32_t chunk = arena_take_chunk(arena, arena->chunk_count, pid | OWNER_HAS_SLOT);
	struct slot *slot = AT(struct slot, chunk);
	if (chunk) {
		slot->pid = pid;
		slot->tid = tid;
		slot->room = chunk + (sizeof(*slot) + 63) / 64 * 64;
		slot->room_end = chunk + CHUNK_BYTES;
	}
	return chunk;
}

// A static program and the loader start with no control block, and a child of vfork has its
// parent's. glibc's points to itself twice, and musl's three times while it has one thread.
static uint64_t own_key(struct thread_table *table, uint32_t tid)
{
	const uint64_t *block = NULL;
	if (table->tid_offset)
		block = (const uint64_t *)control_block();
	else if (CALL(arch_prctl, ARCH_GET_FS, &block) == 0 && block && *block == (uint64_t)block)
		table->tid_offset = block[2] == block[0] && block[3] != block[0] ? GLIBC_TID_OFFSET
										 : MUSL_TID_OFFSET;
	bool is_own = block && table->tid_offset &&
		      *(const uint32_t *)((const char *)block + table->tid_offset) == tid;
	return is_own ? (uint64_t)block : (uint64_t)tid << 1 | 1;
}

// A new thread in the place of an old one goes on with its totals.
static void hand_over(struct arena *arena, uint32_t offset, uint32_t tid)
{
	for (struct slot *slot; offset; offset = slot->inner) {
		slot = AT(struct slot, offset);
		slot->tid = tid;
		slot->busy_sp = slot->throw = slot->depth = 0;
		if (slot->parked)
			memset(AT(char, slot->parked), 0, CHUNK_BYTES);
	}
}

struct slot *find_slot(struct arena *arena)
{
	uint32_t tid = (uint32_t)CALL(gettid, 0);
	uint64_t key = own_key(thread_table_of(arena), tid);
	for (unsigned attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
		struct thread_entry *entry = thread_entry_at(arena, key, attempt);
		if (entry->key != key && !__sync_bool_compare_and_swap(&entry->key, 0, key))
			continue;
		if (entry->tid != tid) {
			// Not every kernel wipes the table in a fork.
			uint32_t pid = (uint32_t)CALL(getpid, 0);
			if (entry->slot && AT(struct slot, entry->slot)->pid == pid)
				hand_over(arena, entry->slot, tid);
			else
				entry->slot = new_slot(arena, pid, tid);
			in_order();
			entry->tid = tid;
		}
		return entry->slot ? AT(struct slot, entry->slot) : NULL;
	}
	arena->was_full = true;
	return NULL;
}

uint64_t signal_stack_in_use(void)
{
	stack_t stack = { 0 };
	CALL(sigaltstack, 0, &stack);
	return stack.ss_flags & SS_ONSTACK ? (uint64_t)stack.ss_sp : 0;
}

// A handler that interrupts a probe runs below it, or on a stack of its own. Anywhere else, the
// handler has left by longjmp, and that probe will never go on.
struct slot *slot_while_busy(struct arena *arena, struct slot *slot, uint64_t sp)
{
	for (int level = 0; slot->busy_sp && (sp < slot->busy_sp || signal_stack_in_use());
	     level++) {
		if (!slot->inner && level < MAX_NESTED_SLOTS)
			slot->inner = new_slot(arena, slot->pid, slot->tid);
		if (!slot->inner)
			return NULL;
		slot = AT(struct slot, slot->inner);
	}
	return slot;
}
