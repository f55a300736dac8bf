#include "symbolize/names/perf_map.h"

#include <sys/stat.h>

#include "core/io.h"

#define MAX_FILE_BYTES (256 * MIB)
#define MAX_CODE_BYTES (64 * MIB)

static void parse_line(struct perf_map *map, const char *line)
{
	char *after_start, *after_size;
	uint64_t start = strtoull(line, &after_start, 16),
		 size = strtoull(after_start, &after_size, 16);
	const char *name = after_size + strspn(after_size, " \t");
	map->lines++;
	if (after_start == line || after_size == after_start || name == after_size || !*name ||
	    size > MAX_CODE_BYTES) {
		map->bad_lines += *line != '\0';
		return;
	}
	vec_push(&map->entries, { start, size, map->lines, strings_intern(&map->names, name) });
	map->largest_size = MAX(map->largest_size, size);
}

static uint64_t hash_tail(int fd, uint64_t end)
{
	char tail[4 * KIB];
	size_t size = MIN(end, sizeof(tail));
	return hash_bytes(tail, read_at(fd, tail, size, end - size));
}

void perf_map_update(struct perf_map *map, int fd)
{
	struct stat st;
	if (fstat(fd, &st) < 0)
		return;
	// A JVM writes the file afresh each time it is asked.
	if (map->parsed_bytes && hash_tail(fd, map->parsed_bytes) != map->tail_hash)
		perf_map_fini(map);
	if ((uint64_t)st.st_size <= map->parsed_bytes || map->parsed_bytes >= MAX_FILE_BYTES)
		return;
	size_t size = MIN((size_t)st.st_size, MAX_FILE_BYTES) - map->parsed_bytes;
	scoped_text fresh = { 0 };
	text_commit(&fresh, read_at(fd, text_room(&fresh, size), size, map->parsed_bytes));
	char *line = fresh.at;
	for (char *end; (end = memchr(line, '\n', fresh.len - (size_t)(line - fresh.at)));
	     line = end + 1) {
		*end = '\0';
		line[strcspn(line, "\r")] = '\0';
		parse_line(map, line);
	}
	map->parsed_bytes += (uint64_t)(line - fresh.at);
	map->tail_hash = hash_tail(fd, map->parsed_bytes);
	vec_sort(&map->entries, compare_leading_u64);
}

const char *perf_map_find(const struct perf_map *map, uint64_t address)
{
	const struct perf_map_entry *best = NULL;
	for (size_t i = vec_count_up_to(&map->entries, address); i > 0; i--) {
		const struct perf_map_entry *entry = &map->entries.at[i - 1];
		if (address - entry->start >= map->largest_size)
			break;
		if (address - entry->start < entry->size && (!best || entry->line > best->line))
			best = entry;
	}
	return best ? best->name : NULL;
}

void perf_map_fini(struct perf_map *map)
{
	vec_fini(&map->entries);
	strings_fini(&map->names);
	*map = (struct perf_map){ 0 };
}
