// A zip, as `psamp report` reads it.
#include "report/zip.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	struct error err;
	scoped_profile *profile = zip_read_profile(open_bytes(bytes, size), &err);
	if (profile)
		write_every_format(profile);
	return 0;
}
