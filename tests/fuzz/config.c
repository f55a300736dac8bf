// A configuration file.
#include "cli/settings.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	// glibc takes gigabytes to compile some patterns with nested counts.
	if (memchr(bytes, '{', size) || memchr(bytes, '+', size))
		return 0;
	scoped_fd fd = open_bytes(bytes, size);
	scoped_free char *path = must_format("/proc/self/fd/%d", fd);
	scoped(settings_fini) struct settings settings;
	struct error err;
	settings_parse(&settings, CONFIG, (char *[]){ "psamp", "config", "--config", path, NULL },
		       &err);
	return 0;
}
