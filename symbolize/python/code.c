// Names frames from their code objects. Nothing is kept by address: a freed object's address is
// soon another's, and so are those of its name and its table of lines.
#include "symbolize/python/line_table.h"
#include "symbolize/python/objects.h"

#define MAX_TABLE_BYTES (4 * MIB)

static bool is_code(struct python *python, uint64_t object)
{
	if (!python->code_type && object_is(python, object, "code"))
		python->code_type = peek_word(python, object, python->at.object_type);
	return python->code_type &&
	       peek_word(python, object, python->at.object_type) == python->code_type;
}

// In bytes, and negative before the first instruction.
static int64_t offset_of(struct python *python, const struct python_link *link)
{
	const struct python_layout *at = &python->at;
	if (at->minor < 11)
		return (int64_t)(int32_t)link->position * (at->minor == 10 ? 2 : 1);
	// In a free-threaded 3.14, each thread has a copy of the bytecode.
	uint64_t start =
		link->thread_code
			? peek_word(python, peek_word(python, link->code, at->code_thread_copies),
				    8 + 8 * (int64_t)link->thread_code)
			: link->code + (uint64_t)at->code_bytecode;
	return (int64_t)(link->position - start);
}

static int line_of(struct python *python, uint64_t code, int64_t offset)
{
	const struct python_layout *at = &python->at;
	int first_line = (int)peek_number(python, code, at->code_first_line, 4);
	uint64_t table = peek_word(python, code, at->code_lines),
		 size = peek_content(python, table);
	if (offset < 0)
		return offset >= -2 ? MAX(first_line, 0) : -1;
	size = MIN(size, MAX_TABLE_BYTES);
	text_truncate(&python->scratch, 0);
	char *bytes = text_room(&python->scratch, size);
	return peek(python, table + (uint64_t)at->bytes_data, bytes, size)
		       ? python_line_at(at->minor, cursor_over(bytes, size), first_line,
					(uint64_t)offset)
		       : -1;
}

static const char *intern_field(struct python *python, uint64_t code, int32_t field,
				struct python_sites *sites)
{
	text_truncate(&python->scratch, 0);
	return object_string(python, peek_word(python, code, field), &python->scratch)
		       ? strings_intern(&sites->strings, python->scratch.at)
		       : NULL;
}

static const struct python_site *intern_site(struct python_sites *sites, struct python_site site)
{
	// A pointer leaves its top 16 bits free, and a line needs 31.
	uint64_t line = (uint64_t)site.line;
	uint64_t key1 = (uintptr_t)site.function | line << 48,
		 key2 = (uintptr_t)site.file | line >> 16 << 48;
	struct python_site *known = map_get_pointer(&sites->by_place, key1, key2);
	if (!known) {
		known = memcpy(must_malloc(sizeof(site)), &site, sizeof(site));
		map_put_pointer(&sites->by_place, key1, key2, known);
		vec_push(&sites->owned, known);
	}
	return known;
}

bool python_name_link(struct python *python, const struct python_link *link,
		      struct python_sites *sites, const struct python_site **site)
{
	const struct python_layout *at = &python->at;
	*site = NULL;
	if (!is_code(python, link->code))
		return false;
	int64_t offset = offset_of(python, link);
	if (at->minor >= 11 && !link->in_generator && offset >= -2 &&
	    offset < 2 * (int64_t)peek_number(python, link->code, at->code_first_traceable, 4))
		return true;
	struct python_site named = { .line = line_of(python, link->code, offset) };
	named.function = intern_field(python, link->code, at->code_name, sites);
	named.file = intern_field(python, link->code, at->code_file, sites);
	if (named.function && named.file && named.line >= 0)
		*site = intern_site(sites, named);
	return *site;
}

void python_sites_fini(struct python_sites *sites)
{
	vec_each(site, &sites->owned)
		free(*site);
	vec_fini(&sites->owned);
	map_fini(&sites->by_place);
	strings_fini(&sites->strings);
}
