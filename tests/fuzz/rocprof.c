// One of rocprof's files, as `psamp merge` reads it.
#include "report/merge/importer.h"
#include "symbolize/names/demangle.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	scoped_fd fd = open_bytes(bytes, size);
	struct error err;
	lseek(fd, 0, SEEK_SET);
	scoped(importer_fini) struct importer importer;
	importer_init(&importer, demangle_into);
	if (!importer_read_text(&importer, bytes_of_file(&fd), "input", &err) ||
	    !importer_finish(&importer, "input", &err))
		return 0;
	struct merge *merge = merge_new();
	merge_add_trace(merge, importer.profile, "input");
	scoped_profile *profile = merge_finish(merge);
	write_every_format(profile);
	return 0;
}
