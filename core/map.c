#include "core/map.h"

// Open addressing with linear probing. A slot whose value is 0 is free.
struct map_slot {
	uint64_t key1, key2, value;
};

static size_t home_of(const struct map *map, uint64_t key1, uint64_t key2)
{
	uint64_t mixed = (key1 * 0x9e3779b97f4a7c15U) ^ (key2 * 0xc2b2ae3d27d4eb4fU);
	mixed = (mixed ^ (mixed >> 32)) * 0xd6e8feb86659fd93U;
	return (mixed >> 32) & map->mask;
}

static struct map_slot *slot_for(const struct map *map, uint64_t key1, uint64_t key2)
{
	for (size_t i = home_of(map, key1, key2);; i = (i + 1) & map->mask) {
		struct map_slot *slot = &map->slots[i];
		if (!slot->value || (slot->key1 == key1 && slot->key2 == key2))
			return slot;
	}
}

static void make_room(struct map *map)
{
	size_t size = map->slots ? map->mask + 1 : 0;
	if (map->slots && map->len < size / 4 * 3)
		return;
	struct map_slot *old = map->slots;
	map->mask = MAX(size * 2, 16) - 1;
	map->slots = must_calloc(map->mask + 1, sizeof(*old));
	for (size_t i = 0; i < size; i++)
		if (old[i].value)
			*slot_for(map, old[i].key1, old[i].key2) = old[i];
	free(old);
}

uint64_t map_get(const struct map *map, uint64_t key1, uint64_t key2)
{
	return map->slots ? slot_for(map, key1, key2)->value : 0;
}

void map_put(struct map *map, uint64_t key1, uint64_t key2, uint64_t value)
{
	make_room(map);
	struct map_slot *slot = slot_for(map, key1, key2);
	map->len += !slot->value;
	*slot = (struct map_slot){ key1, key2, value };
}

uint64_t map_next(const struct map *map, size_t *position)
{
	uint64_t value = 0;
	while (!value && map->slots && *position <= map->mask)
		value = map->slots[(*position)++].value;
	return value;
}

void map_fini_freeing(struct map *map)
{
	for (size_t i = 0; map->slots && i <= map->mask; i++)
		free((void *)(uintptr_t)map->slots[i].value);
	map_fini(map);
}

uint64_t map_number(struct map *map, uint64_t key1, uint64_t key2, bool *added)
{
	make_room(map);
	struct map_slot *slot = slot_for(map, key1, key2);
	*added = !slot->value;
	if (*added)
		*slot = (struct map_slot){ key1, key2, ++map->len };
	return slot->value;
}

void map_remove(struct map *map, uint64_t key1, uint64_t key2)
{
	if (!map_get(map, key1, key2))
		return;
	size_t hole = (size_t)(slot_for(map, key1, key2) - map->slots);
	// Close the gap: move back each later entry whose probe passed through it.
	for (size_t i = (hole + 1) & map->mask; map->slots[i].value; i = (i + 1) & map->mask) {
		size_t home = home_of(map, map->slots[i].key1, map->slots[i].key2);
		if (((i - home) & map->mask) >= ((i - hole) & map->mask)) {
			map->slots[hole] = map->slots[i];
			hole = i;
		}
	}
	map->slots[hole].value = 0;
	map->len--;
}

void map_fini(struct map *map)
{
	free(map->slots);
	*map = (struct map){ 0 };
}

uint64_t hash_bytes(const void *bytes, size_t size)
{
	uint64_t hash = 0xcbf29ce484222325U; // FNV-1a
	for (size_t i = 0; i < size; i++)
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3U;
	return hash;
}

const char *strings_intern(struct strings *pool, const char *string)
{
	if (!string)
		return NULL;
	uint64_t hash = hash_bytes(string, strlen(string));
	for (uint64_t collision = 0;; collision++) {
		char *known = map_get_pointer(&pool->by_hash, hash, collision);
		if (known && strcmp(known, string) != 0)
			continue;
		if (!known) {
			known = must_strdup(string);
			vec_push(&pool->owned, known);
			map_put_pointer(&pool->by_hash, hash, collision, known);
		}
		return known;
	}
}

void strings_fini(struct strings *pool)
{
	vec_each(string, &pool->owned)
		free(*string);
	vec_fini(&pool->owned);
	map_fini(&pool->by_hash);
}

void map_fini_part(void *map)
{
	map_fini(map);
}
