#include "cli/delivery.h"

#include <errno.h>

#include "cli/linger.h"
#include "core/io.h"

#define MOMENT_NS (50 * MILLISECOND)

bool delivery_start(struct delivery *delivery, const struct output *stream, struct profile *profile,
		    enum view view, struct error *err)
{
	scoped_fd scratch = open_scratch();
	if (scratch < 0)
		return fail(err, errno, "cannot write %s", stream->path);
	struct output staged = *stream;
	staged.stream_fd = scratch;
	if (!output_write(&staged, profile, view, err))
		return false;
	*delivery = (struct delivery){ .pending = true,
				       .from = fd_take(&scratch),
				       .to = stream->stream_fd,
				       .progress_ns = now_ns() };
	return true;
}

static void end(struct delivery *delivery, int errnum)
{
	delivery->pending = false;
	delivery->errnum = errnum;
	fd_drop(&delivery->from);
}

static void send_piece(struct delivery *delivery, ssize_t (*put)(int, const void *, size_t))
{
	char piece[32 * KIB];
	ssize_t size = pread(delivery->from, piece, sizeof(piece), (off_t)delivery->sent);
	ssize_t wrote = size > 0 ? put(delivery->to, piece, (size_t)size) : size;
	if (wrote < 0 || size == 0) {
		end(delivery, wrote < 0 ? errno : 0);
	} else if (wrote) {
		delivery->sent += (uint64_t)wrote;
		delivery->progress_ns = now_ns();
	}
}

void delivery_continue(struct delivery *delivery)
{
	for (int64_t end_ns = now_ns() + MOMENT_NS; delivery->pending && now_ns() < end_ns;)
		send_piece(delivery, write_briefly);
}

void delivery_wait(struct delivery *delivery)
{
	do
		delivery_continue(delivery);
	while (delivery->pending && !linger_is_over(delivery->progress_ns));
}

static ssize_t write_whole(int fd, const void *bytes, size_t size)
{
	return write_all(fd, bytes, size) ? (ssize_t)size : -1;
}

bool delivery_leave(struct delivery *delivery, const char *when_done)
{
	int pid = linger_in_background(
		&(struct ids){ (int[]){ delivery->from, delivery->to }, 2, 2 });
	if (pid != 0) {
		end(delivery, EAGAIN);
		return pid > 0;
	}
	while (delivery->pending)
		send_piece(delivery, write_whole);
	if (!delivery->errnum && when_done)
		unlink(when_done);
	_exit(0);
}
