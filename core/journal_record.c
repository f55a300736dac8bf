// One record, to and from bytes.
#include "core/journal_internal.h"

static const struct column site_columns[] = {
	COLUMN(site_record, site, INTEGER),
	COLUMN(site_record, module, INTEGER),
	COLUMN(site_record, address, ADDRESS),
};

static const struct column name_columns[] = {
	COLUMN(name_record, site, INTEGER),
	COLUMN(name_record, depth, INTEGER),
	COLUMN(name_record, kind, WORD, .words = frame_kind_words),
	COLUMN(name_record, function, TEXT),
	COLUMN(name_record, file, TEXT),
	COLUMN(name_record, line, INTEGER),
};

static const struct column sighting_columns[] = {
	COLUMN(sighting_record, thread, INTEGER),
	COLUMN(sighting_record, time_ns, INTEGER),
	COLUMN(sighting_record, tick, INTEGER),
	COLUMN(sighting_record, cpu_ns, INTEGER),
	COLUMN(sighting_record, state, WORD, .words = state_words),
	COLUMN(sighting_record, syscall, TEXT),
	COLUMN(sighting_record, stack, INTEGER),
	COLUMN(sighting_record, unwind, WORD, .words = unwind_words),
	COLUMN(sighting_record, fault, INTEGER),
	COLUMN(sighting_record, rss_bytes, INTEGER),
};

static const struct column repeats_columns[] = {
	COLUMN(repeats_record, thread, INTEGER), COLUMN(repeats_record, time_ns, INTEGER),
	COLUMN(repeats_record, tick, INTEGER),	 COLUMN(repeats_record, cpu_ns, INTEGER),
	COLUMN(repeats_record, count, INTEGER),
};

static const struct column clock_columns[] = {
	COLUMN(clock_record, time_ns, INTEGER),
	COLUMN(clock_record, tick, INTEGER),
};

const struct schema *record_schema(uint64_t type)
{
	static const struct schema site = SCHEMA("site", site_record, site_columns);
	static const struct schema name = SCHEMA("name", name_record, name_columns);
	static const struct schema sighting = SCHEMA("sighting", sighting_record, sighting_columns);
	static const struct schema clock = SCHEMA("clock", clock_record, clock_columns);
	static const struct schema repeats = SCHEMA("repeats", repeats_record, repeats_columns);
	switch (type) {
	case RECORD_REPEATS:
		return &repeats;
	case RECORD_SITE:
		return &site;
	case RECORD_NAME:
		return &name;
	case RECORD_SIGHTING:
	case RECORD_STILL:
		return &sighting;
	case RECORD_WAIT:
		return &table_schemas[TABLE_WAITS];
	case RECORD_CLOCK:
	case RECORD_END:
		return &clock;
	default:
		return type < TABLE_COUNT ? &table_schemas[type] : NULL;
	}
}

static size_t encode_number(uint8_t *out, uint64_t value)
{
	size_t size = 0;
	for (; value >= 0x80; value >>= 7)
		out[size++] = (uint8_t)(value | 0x80);
	out[size++] = (uint8_t)value;
	return size;
}

// Returns the cell's size, and writes it unless `out` is NULL.
static size_t encode_cell(uint8_t *out, const void *row, const struct column *column)
{
	if (column->type != COLUMN_TEXT) {
		uint8_t unused[10];
		return encode_number(out ? out : unused, (uint64_t)*cell_integer(row, column));
	}
	const char *string = *cell_text(row, column) ? *cell_text(row, column) : "";
	size_t length = strnlen(string, MAX_RECORD_BYTES / 8);
	if (out) {
		memcpy(out, string, length);
		out[length] = 0;
	}
	return length + 1;
}

void record_encode(struct text *to, int type, const void *row)
{
	const struct schema *schema = record_schema((uint64_t)type);
	size_t size = 0;
	for (size_t i = 0; i < schema->column_count; i++)
		size += encode_cell(NULL, row, &schema->columns[i]);
	uint8_t *out = (uint8_t *)text_room(to, size + 20);
	size_t used = encode_number(out, (uint64_t)type);
	used += encode_number(out + used, size);
	for (size_t i = 0; i < schema->column_count; i++)
		used += encode_cell(out + used, row, &schema->columns[i]);
	text_commit(to, used);
}

size_t record_decode(struct cursor *in, const struct schema *schema, void *row)
{
	row_clear(schema, row);
	size_t count = 0;
	while (count < schema->column_count && cursor_left(in)) {
		const struct column *column = &schema->columns[count++];
		if (column->type == COLUMN_TEXT) {
			const char *string = cursor_string(in);
			*cell_text(row, column) = string && *string ? string : NULL;
			continue;
		}
		uint64_t value = cursor_uleb(in);
		*cell_integer(row, column) = (int64_t)value;
		for (uint64_t word = 0; column->type == COLUMN_WORD && word <= value; word++)
			if (!column->words[word])
				return 0;
	}
	return in->failed ? 0 : count;
}
