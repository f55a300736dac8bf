#include "report/merge/rocpd_arguments.h"

#include "report/merge/importer.h"

enum {
	MAX_VALUE_COLUMNS = 200,
	MAX_ARGUMENTS_BYTES = 4096,
};

static const char *own_name(const char *name)
{
	static const char *const names[][2] = {
		{ "sizeBytes", "bytes" },	{ "size", "bytes" },	  { "numBlocks", "grid" },
		{ "gridDim", "grid" },		{ "dimBlocks", "block" }, { "blockDim", "block" },
		{ "sharedMemBytes", "shared" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (same_string(name, names[i][0]))
			return names[i][1];
	return name;
}

// A dim3 is written as "{z=1, y=128, x=2}".
static bool write_sizes(struct text *out, const char *value)
{
	const char *x = strstr(value, "x="), *y = strstr(value, "y="), *z = strstr(value, "z=");
	if (*value != '{' || !x || !y || !z)
		return false;
	text_printf(out, "%llux%llux%llu", strtoull(x + 2, NULL, 10), strtoull(y + 2, NULL, 10),
		    strtoull(z + 2, NULL, 10));
	return true;
}

int64_t rocpd_write_argument(struct text *out, const char *name, const char *value)
{
	if (!*name || out->len > MAX_ARGUMENTS_BYTES)
		return UNKNOWN;
	const char *direction = same_string(name, "kind") ? direction_named(value) : NULL;
	// Where a call gives something back, the value is the address that it goes to.
	name = direction ? "direction" : starts_with(value, "0x") ? name : own_name(name);
	text_add(out, out->len ? " " : "");
	text_printable_cut(out, name, MAX_VALUE_COLUMNS);
	text_char(out, '=');
	bool has_sizes = same_string(name, "grid") || same_string(name, "block");
	if (!has_sizes || !write_sizes(out, value))
		text_printable_cut(out, direction ?: value, MAX_VALUE_COLUMNS);
	return same_string(name, "bytes") && *value && !value[strspn(value, "0123456789")]
		       ? strtoll(value, NULL, 10)
		       : UNKNOWN;
}
