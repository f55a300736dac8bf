// A journal, as `psamp recover` reads it.
#include "core/replay.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	scoped_fd fd = open_bytes(bytes, size);
	struct journal journal;
	struct error err;
	if (!journal_init_existing(&journal, fd, "input", &err))
		return 0;
	scoped_profile *profile = journal_replay(&journal);
	write_every_format(profile);
	return 0;
}
