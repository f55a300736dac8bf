// Names frames from their code objects. No name is kept by address: a freed object's address is
// soon another's, and so are those of its name and its table of lines.
#include "symbolize/runtimes/python/line_table.h"
#include "symbolize/runtimes/python/objects.h"

#define MAX_TABLE_BYTES (4 * MIB)

enum {
	MAX_NAMED_WHILE_HELD = 16
};

static bool is_code(struct python *python, uint64_t object)
{
	if (!python->code_type && object_is(python, object, "code"))
		python->code_type = peek_word(python, object, python->at.object_type);
	return python->code_type &&
	       peek_word(python, object, python->at.object_type) == python->code_type;
}

int64_t python_offset_of(struct python *python, const struct python_link *link)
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
				struct source_sites *sites)
{
	text_truncate(&python->scratch, 0);
	return object_string(python, peek_word(python, code, field), &python->scratch)
		       ? strings_intern(&sites->strings, python->scratch.at)
		       : NULL;
}

static struct source_site read_site(struct python *python, const struct python_link *link,
				    struct source_sites *sites)
{
	struct source_site site = { FRAME_PYTHON, .line = line_of(python, link->code,
								  python_offset_of(python, link)) };
	site.function = intern_field(python, link->code, python->at.code_name, sites);
	site.file = intern_field(python, link->code, python->at.code_file, sites);
	return site;
}

// Code that was freed before or while it was read points to the strings of other code.
static bool is_confirmed(struct python *python, const struct python_link *link,
			 struct source_sites *sites, struct source_site site)
{
	peek_afresh(python);
	if (!is_code(python, link->code) || !object_is_alive(python, link->code) ||
	    !python_code_is_unchanged(python, link))
		return false;
	struct source_site again = read_site(python, link, sites);
	return again.function == site.function && again.file == site.file &&
	       again.line == site.line;
}

// A mixture of two code objects is a place that has never been seen, so only those are read twice.
static const struct source_site *site_of(struct python *python, const struct python_link *link,
					 struct source_sites *sites)
{
	struct source_site site = read_site(python, link, sites);
	if (!site.function || !site.file || site.line < 0)
		return NULL;
	const struct source_site *known = source_sites_find(sites, site);
	if (!known && (link->is_held || is_confirmed(python, link, sites, site)))
		known = source_sites_add(sites, site);
	return known;
}

bool python_name_link(struct python *python, const struct python_link *link,
		      struct source_sites *sites, const struct source_site **site)
{
	const struct python_layout *at = &python->at;
	*site = NULL;
	if (!is_code(python, link->code) || !python_code_is_unchanged(python, link))
		return false;
	int64_t offset = python_offset_of(python, link);
	if (at->minor >= 11 && !link->in_generator && offset >= -2 &&
	    offset < 2 * (int64_t)peek_number(python, link->code, at->code_first_traceable, 4))
		return true;
	*site = site_of(python, link, sites);
	return *site;
}

static void name_in_chain(struct python *python, struct python_chain *chain, size_t index,
			  struct source_sites *sites)
{
	struct python_link *link = &chain->links.at[index];
	if (index && link[-1].is_named && link->code == link[-1].code &&
	    link->position == link[-1].position)
		link->site = link[-1].site;
	else if (!python_name_link(python, link, sites, &link->site))
		chain->status = CHAIN_TORN;
	link->is_named = true;
}

void python_name_new_code(struct python *python, struct python_chain *chain,
			  struct source_sites *sites)
{
	// The innermost frames are the first to return.
	size_t left = chain->status == CHAIN_UNREAD ? 0 : MAX_NAMED_WHILE_HELD;
	for (size_t i = 0; left && i < chain->links.len && chain->status != CHAIN_TORN; i++) {
		if (!chain->links.at[i].code_is_new)
			continue;
		chain->links.at[i].is_held = true;
		name_in_chain(python, chain, i, sites);
		left--;
	}
}

void python_name_chain(struct python *python, struct python_chain *chain,
		       struct source_sites *sites)
{
	if (chain->named || chain->status == CHAIN_UNREAD)
		return;
	chain->named = true;
	peek_afresh(python);
	for (size_t i = 0; i < chain->links.len && chain->status != CHAIN_TORN; i++)
		if (!chain->links.at[i].is_named)
			name_in_chain(python, chain, i, sites);
}
