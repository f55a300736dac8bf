#include "symbolize/elf/debuginfod.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>

#define SILENCE_LIMIT_NS (5 * SECOND)
#define DOWNLOAD_LIMIT_NS (60 * SECOND)

// The client's progress callback carries no context, and one download at a time is enough.
static struct {
	pthread_mutex_t lock;
	const struct debug_query *query;
	int64_t started_ns, advanced_ns;
	long bytes;
	bool timed_out;
} download = { .lock = PTHREAD_MUTEX_INITIALIZER };

static int on_progress(void *client, long bytes, long total_bytes)
{
	int64_t now = now_ns();
	// While it cleans its cache, the client counts files, with no total.
	if (bytes != download.bytes && total_bytes > 0) {
		download.bytes = bytes;
		download.advanced_ns = now;
		if (download.query->options->progress)
			download.query->options->progress(download.query->path, bytes, total_bytes);
	}
	download.timed_out = now - download.advanced_ns > SILENCE_LIMIT_NS ||
			     now - download.started_ns > DOWNLOAD_LIMIT_NS;
	return download.timed_out;
}

static int ask_servers(void *library, const struct debug_query *query)
{
	void *(*begin)(void) = (void *(*)(void))dlsym(library, "debuginfod_begin");
	void (*end)(void *) = (void (*)(void *))dlsym(library, "debuginfod_end");
	void (*watch)(void *, int (*)(void *, long, long)) =
		(void (*)(void *, int (*)(void *, long, long)))dlsym(library,
								     "debuginfod_set_progressfn");
	int (*find)(void *, const char *, int, char **) =
		(int (*)(void *, const char *, int, char **))dlsym(library,
								   "debuginfod_find_debuginfo");
	void *client = begin && end && watch && find ? begin() : NULL;
	if (!client)
		return -ENOSYS;
	download.query = query;
	download.started_ns = download.advanced_ns = now_ns();
	download.bytes = 0;
	if (query->options->progress)
		query->options->progress(query->path, 0, 0);
	watch(client, on_progress);
	int fd = find(client, query->build_id, 0, NULL);
	end(client);
	return fd;
}

int debuginfod_fetch(const struct debug_query *query, struct error *problem)
{
	const char *servers = getenv("DEBUGINFOD_URLS");
	void *library = dlopen("libdebuginfod.so.1", RTLD_NOW);
	if (!library || !servers || !*servers) {
		error_set(
			problem, 0,
			library ? "--debuginfod needs a server in DEBUGINFOD_URLS"
				: "--debuginfod needs libdebuginfod.so.1; install libdebuginfod1");
		return -1;
	}
	pthread_mutex_lock(&download.lock);
	int fd = download.timed_out ? -ETIME : ask_servers(library, query);
	if (download.timed_out)
		error_set(
			problem, 0,
			"debuginfod was too slow, so psamp stopped asking; check DEBUGINFOD_URLS");
	else if (fd < 0 && fd != -ENOENT)
		error_set(problem, -fd, "debuginfod failed");
	pthread_mutex_unlock(&download.lock);
	return MAX(fd, -1);
}
