#include "gpu/feed.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

int feed_listen(const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	format_to(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", name);
	socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
				     strlen(address.sun_path + 1));
	scoped_fd fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	return fd >= 0 && bind(fd, (struct sockaddr *)&address, size) == 0 &&
			       listen(fd, SOMAXCONN) == 0
		       ? fd_take(&fd)
		       : -1;
}

static int receive_descriptor(int connection)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_LEN(sizeof(int))];
	} control = { 0 };
	char byte;
	struct msghdr message = { .msg_iov = &(struct iovec){ &byte, 1 },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = CMSG_LEN(sizeof(int)) };
	int fd = -1;
	errno = 0;
	if (recvmsg(connection, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) > 0 &&
	    control.header.cmsg_type == SCM_RIGHTS &&
	    control.header.cmsg_len == CMSG_LEN(sizeof(int)))
		memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	return fd;
}

bool feed_open(struct feed *feed, int connection)
{
	scoped_fd fd = receive_descriptor(connection);
	if (fd < 0)
		return false;
	// A file that could shrink would give psamp SIGBUS.
	struct stat st;
	int seals = fcntl(fd, F_GET_SEALS);
	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &st) < 0 ||
	    st.st_size != RING_HEADER_BYTES + RING_BYTES)
		return false;
	void *ring = mmap(NULL, RING_HEADER_BYTES + RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED,
			  fd, 0);
	if (ring == MAP_FAILED)
		return false;
	*feed = (struct feed){ .ring = ring };
	feed->damaged = feed->ring->version != RING_VERSION;
	return true;
}

uint64_t feed_written(const struct feed *feed)
{
	return __atomic_load_n(&feed->ring->written, __ATOMIC_ACQUIRE);
}

static void copy_out(const struct feed *feed, uint64_t position, void *to, size_t size)
{
	const char *area = (const char *)feed->ring + RING_HEADER_BYTES;
	size_t offset = position % RING_BYTES, first = MIN(size, RING_BYTES - offset);
	memcpy(to, area + offset, first);
	memcpy((char *)to + first, area, size - first);
}

bool feed_next(struct feed *feed, uint64_t limit, struct ring_record *record, struct text *text)
{
	uint64_t available = limit - feed->consumed;
	if (!available || feed->damaged) {
		__atomic_store_n(&feed->ring->consumed, feed->consumed, __ATOMIC_RELEASE);
		return false;
	}
	copy_out(feed, feed->consumed, record, sizeof(*record));
	feed->damaged = available > RING_BYTES || ring_record_bytes(record) > available ||
			record->kind < RING_STARTED || record->kind > RING_CALL_BEGUN;
	if (feed->damaged)
		return false;
	text_truncate(text, 0);
	copy_out(feed, feed->consumed + sizeof(*record), text_room(text, record->text_bytes),
		 record->text_bytes);
	text_commit(text, record->text_bytes);
	feed->consumed += ring_record_bytes(record);
	return true;
}

void feed_close(struct feed *feed)
{
	if (feed->ring)
		munmap(feed->ring, RING_HEADER_BYTES + RING_BYTES);
	feed->ring = NULL;
}
