// What Perfetto's service sends. The input is frames, each after one byte for its length.
#include <fcntl.h>
#include <sys/mman.h>

#include "report/producer/sessions.h"
#include "tests/fuzz/fuzz.h"

static int open_memory(void)
{
	int fd = memfd_create("pages", MFD_ALLOW_SEALING);
	if (ftruncate(fd, (off_t)(8 * KIB)) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0)
		abort();
	return fd;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	struct cursor in = cursor_over(bytes, size);
	// It may still await the list of methods, which is the first request.
	struct port port = { PORT_OPEN, .fd = -1, .memory_fd = open_memory(), .last_request = 5,
			     .awaited = cursor_unsigned(&in, 1) % 6 };
	scoped(notes_fini) struct notes notes = { 0 };
	struct sessions sessions = { &port, follower_new(-1), .notes = &notes };
	for (int64_t time_ns = now_ns(); cursor_left(&in); time_ns += SECOND) {
		uint32_t length = (uint32_t)cursor_unsigned(&in, 1);
		const uint8_t *frame = cursor_take(&in, length);
		text_bytes(&port.in, &length, sizeof(length));
		if (frame)
			text_bytes(&port.in, frame, length);
		for (struct command command; port_next_command(&port, &command);)
			sessions_obey(&sessions, &command, now_ns());
		sessions_send(&sessions);
		if (!sessions_have_unsent(&sessions))
			sessions_write(&sessions, (struct window_times){ .known_ns = time_ns,
									 .settled_ns = time_ns });
	}
	sessions_clear(&sessions);
	follower_free(sessions.follower);
	port_close(&port);
	return 0;
}
