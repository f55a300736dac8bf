// The cores of a Go program and of a JVM, as if parts of their memory were torn or damaged. The
// input says which reads of them get which bytes changed. run.sh makes the cores.
#include <fcntl.h>
#include <sys/syscall.h>

#include "report/text/look_text.h"
#include "sampler/corefile/core_dump.h"
#include "tests/fuzz/fuzz.h"

struct damage {
	uint16_t read, offset;
	uint8_t width, bytes[3];
};

static struct {
	int fd;
	struct cursor damages;
	size_t reads;
} current = { .fd = -1 };

static size_t reads_when_whole[2];

static void apply(const struct damage *damage, uint8_t *bytes, size_t size)
{
	size_t at = damage->offset % size;
	if (damage->width % 4)
		memcpy(bytes + at, damage->bytes, MIN((size_t)damage->width % 4, size - at));
	else // a word from nearby, which is often a pointer to the wrong thing
		memmove(bytes + at / 8 * 8, bytes + damage->bytes[0] * (size_t)8 % size,
			MIN(MIN((size_t)8, size - at / 8 * 8),
			    size - damage->bytes[0] * (size_t)8 % size));
}

static size_t *usual_reads;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
ssize_t pread(int fd, void *buffer, size_t size, off_t offset)
{
	ssize_t got = syscall(SYS_pread64, fd, buffer, size, offset);
	if (fd != current.fd || got <= 0)
		return got;
	struct cursor damages = current.damages;
	struct damage damage;
	for (const uint8_t *next; *usual_reads && (next = cursor_take(&damages, sizeof(damage)));) {
		memcpy(&damage, next, sizeof(damage));
		if (damage.read % *usual_reads == current.reads)
			apply(&damage, buffer, (size_t)got);
	}
	current.reads++;
	return got;
}

static void dump(const char *path)
{
	scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
	// The reader works on a copy of the descriptor, which gets the lowest number.
	int next = dup(fd);
	close(next);
	current.fd = next;
	current.reads = 0;
	struct sampler_config config = { .mode = "dump", .debug.no_lines = true };
	struct error err;
	scoped_profile *profile =
		core_dump(&(struct core_request){ fd, .name = "core" }, &config, &err);
	current.fd = -1;
	if (!*usual_reads && (!profile || !profile->tables[TABLE_FINDINGS].len || !current.reads))
		abort();
	if (!profile)
		return;
	if (!profile_check(profile, &err))
		abort();
	scoped_text text = { 0 };
	write_dump_text(&text, profile, (struct look_style){ 0 });
	write_dump_json(&text, profile);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	size_t which = size && bytes[0] % 2;
	const char *path = getenv(which ? "FUZZ_JAVA_CORE" : "FUZZ_GO_CORE");
	if (!path || !size)
		return 0;
	usual_reads = &reads_when_whole[which];
	current.damages = cursor_over(bytes + 1, size - 1);
	if (!*usual_reads) {
		dump(path);
		*usual_reads = current.reads;
	}
	dump(path);
	return 0;
}
