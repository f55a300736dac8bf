// Hash tables. All zeros is an empty one of each kind.
#pragma once

#include "core/vec.h"

// From a pair of integers to an integer that is not 0.
struct map {
	struct map_slot *slots;
	size_t len, mask;
};

// The value, or 0 if there is none.
uint64_t map_get(const struct map *map, uint64_t key1, uint64_t key2);
void map_put(struct map *map, uint64_t key1, uint64_t key2, uint64_t value);
void map_remove(struct map *map, uint64_t key1, uint64_t key2);
void map_fini(struct map *map);
void map_fini_part(void *map); // for a `struct part`

// Each value in turn, in no order, and then 0. *position starts as 0.
uint64_t map_next(const struct map *map, size_t *position);
// Frees the values, which are pointers, too.
void map_fini_freeing(struct map *map);

// Numbers the distinct keys from 1. *added says whether this one is new.
uint64_t map_number(struct map *map, uint64_t key1, uint64_t key2, bool *added);

#define map_get_pointer(map, key1, key2) ((void *)(uintptr_t)map_get(map, key1, key2))
#define map_next_pointer(map, position) ((void *)(uintptr_t)map_next(map, position))
#define map_put_pointer(map, key1, key2, pointer) map_put(map, key1, key2, (uintptr_t)(pointer))

// Keeps one copy of each string, so that strings from one pool are equal when their pointers are.
struct strings {
	struct map by_hash;
	VEC(char *) owned;
};

// The pool's copy, which lives as long as the pool. NULL gives NULL.
const char *strings_intern(struct strings *pool, const char *string);
void strings_fini(struct strings *pool);

uint64_t hash_bytes(const void *bytes, size_t size);
