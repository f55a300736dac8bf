// A growing array of any type. All zeros is an empty one.
#pragma once

#include <assert.h>

#include "core/base.h"

#define VEC(type)                                                                                  \
	struct {                                                                                   \
		type *at;                                                                          \
		size_t len, cap;                                                                   \
	}

// Of processes, threads or descriptors.
struct ids {
	int *at;
	size_t len, cap;
};

struct string_list {
	const char **at;
	size_t len, cap;
};

struct addresses {
	uint64_t *at;
	size_t len, cap;
};

bool ids_contain(const struct ids *ids, int id);

// Returns items, moved if need be, with room for `want` of them.
void *vec_grow(void *items, size_t *cap, size_t want, size_t item_size)
	__attribute__((returns_nonnull));

#define vec_reserve(vec, want)                                                                     \
	((vec)->at = vec_grow((vec)->at, &(vec)->cap, want, sizeof(*(vec)->at)))

#define vec_push(vec, ...)                                                                         \
	do {                                                                                       \
		__typeof__(*(vec)->at) pushed_ = __VA_ARGS__;                                      \
		vec_reserve(vec, (vec)->len + 1);                                                  \
		(vec)->at[(vec)->len++] = pushed_;                                                 \
	} while (0)

// Adds zeroed items until there are `want`.
#define vec_extend(vec, want)                                                                      \
	do {                                                                                       \
		size_t want_ = want;                                                               \
		if (want_ > (vec)->len) {                                                          \
			vec_reserve(vec, want_);                                                   \
			memset((vec)->at + (vec)->len, 0,                                          \
			       (want_ - (vec)->len) * sizeof(*(vec)->at));                         \
			(vec)->len = want_;                                                        \
		}                                                                                  \
	} while (0)

#define vec_sort(vec, compare)                                                                     \
	((vec)->len > 1 ? qsort((vec)->at, (vec)->len, sizeof(*(vec)->at), compare) : (void)0)

// The item at an index that comes from elsewhere, such as map_number().
#define vec_item(vec, index) (assert((vec)->at && (size_t)(index) < (vec)->len), &(vec)->at[index])
#define vec_last(vec) ((vec)->at[(vec)->len - 1])
#define vec_fini(vec) (free((vec)->at), (vec)->at = NULL, (vec)->len = (vec)->cap = 0)
#define scoped_vec scoped(pointer_drop)

// `item` points at each element in turn. The body must not grow the array.
#define vec_each(item, vec)                                                                        \
	for (__auto_type item = (vec)->at; (item) && (item) < (vec)->at + (vec)->len; (item)++)

// In an array whose items start with a sorted uint64_t: how many of those are at most `key`.
size_t sorted_count_up_to(const void *items, size_t count, size_t item_size, uint64_t key);
#define vec_count_up_to(vec, key) sorted_count_up_to((vec)->at, (vec)->len, sizeof(*(vec)->at), key)

// Orders items that start with a uint64_t by it.
int compare_leading_u64(const void *a, const void *b);
