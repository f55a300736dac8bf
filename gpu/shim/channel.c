#include "gpu/shim/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "gpu/shim/forks.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ring_header *ring;
static _Atomic bool tried;
static _Thread_local uint32_t cached_tid;

uint64_t boottime_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_BOOTTIME, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint32_t own_tid(void)
{
	return cached_tid ? cached_tid : (cached_tid = (uint32_t)syscall(SYS_gettid));
}

// Anyone may take an abstract name, so the listener must be this user or root.
static int connect_to_psamp(void)
{
	const char *name = secure_getenv(CHANNEL_VARIABLE);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	if (!name || strlen(name) >= sizeof(address.sun_path))
		return -1;
	memcpy(address.sun_path + 1, name, strlen(name));
	struct ucred peer;
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (connect(fd, (struct sockaddr *)&address,
		    (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name))) == 0 &&
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) == 0 &&
	    (peer.uid == geteuid() || peer.uid == 0))
		return fd;
	close(fd);
	return -1;
}

static bool send_descriptor(int channel, int fd)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control = { .header = { .cmsg_len = CMSG_LEN(sizeof(int)),
				  .cmsg_level = SOL_SOCKET,
				  .cmsg_type = SCM_RIGHTS } };
	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	struct msghdr message = { .msg_iov = &(struct iovec){ "", 1 },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	return sendmsg(channel, &message, MSG_NOSIGNAL) == 1;
}

static void introduce(struct ring_header *header)
{
	header->version = RING_VERSION;
	header->is_opencl = channel_is_opencl;
	prctl(PR_GET_NAME, header->name);
	int fd = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return;
	if (read(fd, header->stat, sizeof(header->stat)) < 0)
		header->stat[0] = 0;
	close(fd);
}

static struct ring_header *make_ring(int channel)
{
	size_t size = RING_HEADER_BYTES + RING_BYTES;
	// A file over this limit would kill the program with SIGXFSZ, even one in memory.
	struct rlimit limit;
	if (getrlimit(RLIMIT_FSIZE, &limit) < 0 || limit.rlim_cur < size)
		return NULL;
	int fd = memfd_create("psamp-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct ring_header *made = MAP_FAILED;
	if (ftruncate(fd, (off_t)size) == 0 &&
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0)
		made = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (made != MAP_FAILED) {
		madvise(made, size, MADV_DONTFORK);
		madvise(made, size, MADV_DONTDUMP);
		introduce(made);
	}
	if (made != MAP_FAILED && !send_descriptor(channel, fd)) {
		munmap(made, size);
		made = MAP_FAILED;
	}
	close(fd);
	return made == MAP_FAILED ? NULL : made;
}

static void forget_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	ring = NULL;
	tried = false;
	cached_tid = 0;
}

bool channel_is_open(void)
{
	static bool watches_forks;
	if (tried)
		return ring;
	int saved = errno;
	pthread_mutex_lock(&lock);
	watches_forks = watches_forks || watch_forks(NULL, NULL, forget_in_child);
	int channel = tried || !watches_forks ? -1 : connect_to_psamp();
	if (channel >= 0) {
		ring = make_ring(channel);
		close(channel);
	}
	tried = true;
	pthread_mutex_unlock(&lock);
	errno = saved;
	return ring;
}

static void put(uint64_t position, const void *bytes, size_t size)
{
	char *area = (char *)ring + RING_HEADER_BYTES;
	size_t offset = position % RING_BYTES, first = MIN(size, RING_BYTES - offset);
	memcpy(area + offset, bytes, first);
	memcpy(area, (const char *)bytes + first, size - first);
}

bool channel_send(struct ring_record record, const char *text, size_t length)
{
	if (!channel_is_open())
		return false;
	record.tid = record.tid ? record.tid : own_tid();
	record.text_bytes = (uint16_t)MIN(length, RING_MAX_TEXT);
	pthread_mutex_lock(&lock);
	uint64_t start = ring->written, end = start + ring_record_bytes(&record);
	// New work leaves room for the ends of the kernels that are under way.
	uint64_t room = record.kind == RING_KERNEL_END ? RING_BYTES : RING_BYTES / 8 * 7;
	bool fits = end - __atomic_load_n(&ring->consumed, __ATOMIC_ACQUIRE) <= room;
	if (fits) {
		put(start, &record, sizeof(record));
		put(start + sizeof(record), text ? text : "", record.text_bytes);
		__atomic_store_n(&ring->written, end, __ATOMIC_RELEASE);
	} else {
		ring->dropped++;
		ring->dropped_ends += record.kind == RING_KERNEL_END;
	}
	pthread_mutex_unlock(&lock);
	return fits;
}

void channel_count_missed(void)
{
	__atomic_fetch_add(&ring->missed, 1, __ATOMIC_RELAXED);
}

struct ring_header *channel_header(void)
{
	return ring;
}
