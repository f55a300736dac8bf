// A core file, from its compression to its stacks, locks and verdict.
#include "report/text/look_text.h"
#include "sampler/corefile/core_dump.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	scoped_fd fd = open_bytes(bytes, size);
	lseek(fd, 0, SEEK_SET);
	struct sampler_config config = { .mode = "dump", .debug.no_lines = true };
	struct error err;
	scoped_profile *profile =
		core_dump(&(struct core_request){ fd, .name = "core" }, &config, &err);
	if (!profile)
		return 0;
	if (!profile_check(profile, &err))
		abort();
	scoped_text text = { 0 };
	write_dump_text(&text, profile, (struct look_style){ 0 });
	write_dump_json(&text, profile);
	return 0;
}
