// A journal, as `psamp recover` reads it.
#include "core/journal_internal.h"
#include "core/replay.h"
#include "tests/fuzz/fuzz.h"

static void recover(const uint8_t *bytes, size_t size)
{
	scoped_fd fd = open_bytes(bytes, size);
	struct journal journal;
	struct error err;
	if (!journal_init_existing(&journal, fd, "input", &err))
		return;
	scoped_profile *profile = journal_replay(&journal, size % 2 ? 0 : 8);
	write_every_format(profile);
}

// A fuzzer cannot guess checksums, and without them its changes would never get past the frames.
static bool repair_checksums(uint8_t *bytes, size_t size)
{
	bool changed = false;
	struct frame_header header;
	for (size_t at = 0; at + sizeof(header) <= size; at++) {
		memcpy(&header, bytes + at, sizeof(header));
		if (header.mark != FRAME_MARK || header.size > size - at - sizeof(header))
			continue;
		uint32_t checksum = frame_checksum(bytes + at, header.size);
		changed |= checksum != header.checksum;
		header.checksum = checksum;
		memcpy(bytes + at, &header, sizeof(header));
	}
	return changed;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	recover(bytes, size);
	scoped_free uint8_t *repaired = memcpy(must_malloc(size), bytes, size);
	if (repair_checksums(repaired, size))
		recover(repaired, size);
	return 0;
}
