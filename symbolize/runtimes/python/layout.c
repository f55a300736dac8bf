#include "symbolize/runtimes/python/layout.h"

// `value`, plus the word at one place in the interpreter's table, less the word at another.
struct recipe {
	int32_t value;
	uint16_t plus, minus;
};

static const struct version {
	int minor;
	bool free_threaded;
#define DECLARE(name) struct recipe name;
	PYTHON_FIELDS(DECLARE)
#undef DECLARE
} versions[] = {
#include "symbolize/runtimes/python/layouts.inc"
};

static uint64_t table_word(struct cursor *table, size_t place)
{
	table->offset = place;
	uint64_t word = place ? cursor_unsigned(table, 8) : 0;
	table->failed |= word > MIB;
	return table->failed ? 0 : word;
}

static int32_t follow(struct recipe recipe, struct cursor *table)
{
	int32_t plus = (int32_t)table_word(table, recipe.plus);
	return recipe.value + plus - (int32_t)table_word(table, recipe.minus);
}

bool python_layout_of(int minor, bool free_threaded, struct cursor table, struct python_layout *out)
{
	for (const struct version *version = versions; version < versions + ARRAY_SIZE(versions);
	     version++) {
		if (version->minor != minor || version->free_threaded != free_threaded)
			continue;
		*out = (struct python_layout){ .minor = minor, .free_threaded = free_threaded };
#define FILL(name) out->name = follow(version->name, &table);
		PYTHON_FIELDS(FILL)
#undef FILL
		return !table.failed;
	}
	return false;
}
