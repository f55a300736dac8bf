#include "sampler/trace/unpatch.h"

static bool has_region(const struct patient *patient, const struct patched *entry,
		       struct stub_head *head)
{
	return entry->region && memory_read(&patient->memory, entry->region, head, sizeof(*head)) &&
	       head->region.magic == REGION_MAGIC;
}

// A thread that is about to take an island's jump takes it now.
static bool leave_islands(uint64_t region, const struct code_change *changes, size_t count,
			  struct positions *positions)
{
	scoped(map_fini) struct map islands = { 0 };
	for (const struct code_change *change = changes; change < changes + count; change++) {
		uint64_t address = region + (uint64_t)change->offset;
		int32_t distance;
		memcpy(&distance, change->after + 1, sizeof(distance));
		if (change->is_island)
			map_put(&islands, address, 0, address + change->size + (uint64_t)distance);
	}
	bool all = true;
	vec_each(position, positions)
		if (map_get(&islands, position->pc, 0))
			all &= position_move(position, map_get(&islands, position->pc, 0));
	return all;
}

static bool unpatch_module(const struct patient *patient, const struct patched *entry,
			   struct positions *positions)
{
	struct stub_head head;
	if (!has_region(patient, entry, &head) || !patched_is_loaded(entry, patient))
		return true;
	size_t count = MIN(head.change_count,
			   MIN(entry->region_bytes, INT32_MAX) / sizeof(struct code_change));
	scoped_free struct code_change *changes = must_calloc(count + 1, sizeof(*changes));
	if (!memory_read(&patient->memory, entry->region + head.changes, changes,
			 count * sizeof(*changes)))
		return false;
	// Where a page was never patched, the thread is at the program's own instruction.
	for (size_t i = 0; i < count; i++) {
		uint8_t now[sizeof(changes->after)];
		if (changes[i].is_island)
			changes[i].is_island =
				memory_read(&patient->memory,
					    entry->region + (uint64_t)changes[i].offset, now,
					    sizeof(now)) &&
				memcmp(now, changes[i].after, sizeof(now)) == 0;
	}
	return leave_islands(entry->region, changes, count, positions) &&
	       patient_change(patient, entry->region, changes, count, true);
}

bool unpatch(struct patient *patient, uint64_t arena)
{
	scoped_vec struct directory directory;
	scoped_vec struct positions positions = { 0 };
	directory_read(&directory, patient, arena);
	patient_find_positions(patient, &positions);
	bool all = true;
	vec_each(entry, &directory.entries)
		all &= unpatch_module(patient, entry, &positions);
	return all;
}

void unpatch_unmap(struct patient *patient, const struct mapping *arena, struct addresses *in_use)
{
	scoped_vec struct directory directory;
	scoped_vec struct positions positions = { 0 };
	directory_read(&directory, patient, arena->start);
	patient_find_positions(patient, &positions);
	size_t before = in_use->len;
	struct stub_head head;
	vec_each(entry, &directory.entries) {
		bool is_in_use = false;
		vec_each(position, &positions)
			is_in_use |= position->pc - entry->region < entry->region_bytes;
		if (is_in_use && has_region(patient, entry, &head)) {
			vec_push(in_use, entry->region);
			vec_push(in_use,
				 entry->region + MIN(head.region.places, entry->region_bytes));
		}
	}
	if (in_use->len > before)
		return;
	vec_each(entry, &directory.entries)
		if (has_region(patient, entry, &head))
			directory_remove(&directory, patient, entry);
	patient_call(patient, munmap, arena->start - PRIVATE_BYTES,
		     arena->end - arena->start + PRIVATE_BYTES);
}
