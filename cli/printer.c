#include "cli/printer.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>

#include "cli/linger.h"
#include "cli/signals.h"
#include "core/io.h"
#include "core/thread.h"

#define SETTLE_NS (100 * MILLISECOND)
#define POLL_MS 20
// The default of 8 MiB counts against `ulimit -v`.
#define STACK_BYTES (256 * KIB)

struct piece {
	struct piece *next;
	int fd;
	size_t size, written;
	char bytes[];
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct piece *first, *last;
	pthread_t thread;
	bool deferred, has_thread;
	int stdout_errno;
	atomic_bool quit;
	atomic_size_t backlog;
	_Atomic int64_t busy_since_ns, progress_ns;
} printer = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

// With the lock held, and the result of a write of the first piece.
static void advance(ssize_t wrote, int errnum)
{
	struct piece *piece = printer.first;
	if (wrote < 0 && piece->fd == STDOUT_FILENO)
		printer.stdout_errno = errnum;
	size_t done = wrote < 0 ? piece->size - piece->written : (size_t)wrote;
	piece->written += done;
	printer.backlog -= done;
	if (done)
		printer.progress_ns = now_ns();
	if (piece->written < piece->size)
		return;
	printer.first = piece->next;
	free(piece);
}

static ssize_t write_until_interrupted(int fd, const void *bytes, size_t size)
{
	ssize_t wrote = write(fd, bytes, size);
	if (wrote >= 0 || (errno != EINTR && errno != EAGAIN))
		return wrote;
	// The command may make a shared stderr non-blocking.
	poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, POLL_MS);
	return 0;
}

static void *print(void *unused)
{
	pthread_setname_np(pthread_self(), "psamp-printer");
	signals_mask(SIG_UNBLOCK, SIGURG, NULL);
	pthread_mutex_lock(&printer.lock);
	while (!printer.quit) {
		const struct piece *piece = printer.first;
		if (!piece) {
			pthread_cond_wait(&printer.changed, &printer.lock);
			continue;
		}
		pthread_mutex_unlock(&printer.lock);
		ssize_t wrote = write_until_interrupted(piece->fd, piece->bytes + piece->written,
							piece->size - piece->written);
		int errnum = errno;
		pthread_mutex_lock(&printer.lock);
		advance(wrote, errnum);
	}
	pthread_mutex_unlock(&printer.lock);
	return NULL;
}

// With the lock held.
static void print_without_thread(void)
{
	for (const struct piece *piece; (piece = printer.first);) {
		size_t left = piece->size - piece->written;
		ssize_t wrote = write_briefly(piece->fd, piece->bytes + piece->written, left);
		advance(wrote, errno);
		if (wrote >= 0 && (size_t)wrote < left)
			return;
	}
}

bool printer_write(int fd, const void *bytes, size_t size)
{
	if (!printer.deferred || !size)
		return write_all(fd, bytes, size);
	struct piece *piece = must_malloc(sizeof(*piece) + size);
	*piece = (struct piece){ .fd = fd, .size = size };
	memcpy(piece->bytes, bytes, size);
	pthread_mutex_lock(&printer.lock);
	if (!printer.first)
		printer.busy_since_ns = printer.progress_ns = now_ns();
	*(printer.first ? &printer.last->next : &printer.first) = piece;
	printer.last = piece;
	printer.backlog += size;
	if (!printer.has_thread)
		print_without_thread();
	pthread_cond_signal(&printer.changed);
	pthread_mutex_unlock(&printer.lock);
	return true;
}

static ssize_t write_for_library(void *unused, const char *bytes, size_t size)
{
	return printer_write(STDERR_FILENO, bytes, size) ? (ssize_t)size : 0;
}

void printer_defer(void)
{
	printer.deferred = true;
	// libdw and assert() print their last words there, and must get as far as exit() or
	// abort().
	FILE *queued =
		fopencookie(NULL, "w", (cookie_io_functions_t){ .write = write_for_library });
	if (queued && setvbuf(queued, NULL, _IONBF, 0) == 0)
		stderr = queued;
}

void printer_start(void)
{
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	printer.has_thread = thread_create(&printer.thread, &attributes, print, NULL) == 0;
	pthread_attr_destroy(&attributes);
}

size_t printer_backlog(void)
{
	return printer.backlog;
}

void printer_settle(void)
{
	while (printer.has_thread && printer.backlog &&
	       now_ns() < printer.busy_since_ns + SETTLE_NS)
		usleep(100);
}

// False if the thread is still there.
static bool interrupt_and_join(void)
{
	pthread_kill(printer.thread, SIGURG);
	struct timespec deadline = timespec_of(clock_ns(CLOCK_REALTIME) + POLL_MS * MILLISECOND);
	return pthread_timedjoin_np(printer.thread, NULL, &deadline) == 0;
}

// False if it is stuck in the kernel, as on a hung file system.
static bool end_thread(void)
{
	signal_only_interrupts(SIGURG, NULL);
	pthread_mutex_lock(&printer.lock);
	printer.quit = true;
	pthread_cond_signal(&printer.changed);
	pthread_mutex_unlock(&printer.lock);
	for (int64_t start_ns = now_ns(); !interrupt_and_join();)
		if (linger_is_over(start_ns))
			return false;
	printer.has_thread = false;
	return true;
}

// With the lock held. The queue is then empty, even if no process could be started.
static void leave_to_writer(void)
{
	scoped_vec struct ids fds = { 0 };
	for (const struct piece *piece = printer.first; piece; piece = piece->next)
		vec_push(&fds, piece->fd);
	if (linger_in_background(&fds) == 0) {
		for (const struct piece *piece = printer.first; piece; piece = piece->next)
			write_all(piece->fd, piece->bytes + piece->written,
				  piece->size - piece->written);
		_exit(0);
	}
	while (printer.first)
		advance((ssize_t)(printer.first->size - printer.first->written), 0);
}

int printer_finish(void)
{
	printer_settle();
	if (printer.has_thread && !end_thread())
		return 0;
	pthread_mutex_lock(&printer.lock);
	for (print_without_thread(); printer.first; print_without_thread())
		if (linger_is_over(printer.progress_ns))
			leave_to_writer();
	int errnum = printer.stdout_errno;
	printer.stdout_errno = 0;
	pthread_mutex_unlock(&printer.lock);
	return errnum;
}
