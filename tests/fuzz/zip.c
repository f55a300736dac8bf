// A zip, as `psamp report` reads it.
#include "report/store/zip.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	struct error err;
	scoped_fd fd = open_bytes(bytes, size);
	scoped_free char *path = must_format("/proc/self/fd/%d", fd);
	scoped_profile *profile = zip_load(path, NULL, &err);
	if (profile)
		write_every_format(profile);
	return 0;
}
