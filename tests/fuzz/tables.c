// The CSV tables of a zip, in their order and with a form feed after each. A zip's checksums would
// keep a fuzzer from them.
#include "core/cursor.h"
#include "report/store/csv.h"
#include "tests/fuzz/fuzz.h"

static int64_t read_table(void *context, void *buffer, size_t size)
{
	struct cursor *rest = context;
	size = MIN(size, cursor_left(rest));
	memcpy(buffer, rest->bytes + rest->offset, size);
	rest->offset += size;
	return (int64_t)size;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	scoped_profile *profile = profile_new();
	struct error err;
	const uint8_t *start = bytes, *end;
	for (int id = 0;
	     id < TABLE_COUNT && (end = memchr(start, '\f', size - (size_t)(start - bytes)));
	     id++) {
		struct cursor table = cursor_over(start, (size_t)(end - start));
		if (!csv_read_table((struct byte_source){ read_table, &table }, profile,
				    (enum table_id)id, &err))
			return 0;
		start = end + 1;
	}
	if (profile_check(profile, &err))
		write_every_format(profile);
	return 0;
}
