#include "symbolize/elf/maps.h"

#include <inttypes.h>
#include <sys/sysmacros.h>

// Reads a number and the one separator after it.
static uint64_t field(char **cursor, int base)
{
	uint64_t value = strtoull(*cursor, cursor, base);
	*cursor += **cursor != '\0';
	return value;
}

static bool parse_line(char *line, struct mapping *mapping)
{
	mapping->start = field(&line, 16);
	mapping->end = field(&line, 16);
	if (strnlen(line, 5) < 5)
		return false;
	mapping->writable = line[1] == 'w';
	mapping->executable = line[2] == 'x';
	mapping->shared = line[3] == 's';
	line += 5;
	mapping->offset = field(&line, 16);
	unsigned major_number = (unsigned)field(&line, 16);
	mapping->device = makedev(major_number, (unsigned)field(&line, 16));
	mapping->inode = field(&line, 10);
	char *path = line + strspn(line, " ");
	mapping->deleted = ends_with(path, " (deleted)");
	if (mapping->deleted)
		path[strlen(path) - strlen(" (deleted)")] = '\0';
	// The kernel's one escape.
	for (char *newline = path; (newline = strstr(newline, "\\012"));) {
		*newline = '\n';
		memmove(newline + 1, newline + 4, strlen(newline + 4) + 1);
	}
	mapping->path = path;
	return mapping->start < mapping->end;
}

void maps_parse(char *text, struct mappings *out)
{
	out->len = 0;
	for (char *line; (line = strsep(&text, "\n"));) {
		struct mapping mapping = { 0 };
		// The file is read in pieces, so a line can repeat while the target maps memory.
		if (parse_line(line, &mapping) && (!out->len || mapping.start >= vec_last(out).end))
			vec_push(out, mapping);
	}
}

void maps_add_line(struct text *out, const struct mapping *mapping)
{
	text_printf(out, "%" PRIx64 "-%" PRIx64 " r%c%c%c %" PRIx64 " %x:%x %" PRIu64 " ",
		    mapping->start, mapping->end, mapping->writable ? 'w' : '-',
		    mapping->executable ? 'x' : '-', mapping->shared ? 's' : 'p', mapping->offset,
		    major(mapping->device), minor(mapping->device), mapping->inode);
	for (const char *next = mapping->path; *next; next++)
		*next == '\n' ? text_add(out, "\\012") : text_char(out, *next);
	text_add(out, mapping->deleted ? " (deleted)\n" : "\n");
}

struct mapping *maps_find(const struct mappings *mappings, uint64_t address)
{
	size_t count = vec_count_up_to(mappings, address);
	return count && address < mappings->at[count - 1].end ? &mappings->at[count - 1] : NULL;
}
