#include "core/fd_budget.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/resource.h>

// The sampler, the namer and an indexer each open up to three at once, and the output needs some.
enum {
	RESERVE = 24
};

static _Atomic uint64_t shortages[FD_FOR_FILE + 1];
static atomic_bool machine_ran_out;

static rlim_t own_limit(void)
{
	struct rlimit limit;
	return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

bool fd_may_keep(int fd)
{
	// prlimit can change the limit, so it is read again before the reserve could be used up.
	static _Atomic rlim_t limit;
	if (fd % (RESERVE / 3) == 0 || (rlim_t)fd + RESERVE >= limit)
		limit = own_limit();
	return !machine_ran_out && (rlim_t)fd + RESERVE < limit;
}

bool fd_is_shortage(int errnum)
{
	return errnum == EMFILE || errnum == ENFILE;
}

int fd_counted(enum fd_need need, int fd)
{
	if (fd < 0 && errno == ENFILE)
		machine_ran_out = true;
	if (fd < 0 && fd_is_shortage(errno))
		shortages[need]++;
	return fd;
}

void fd_count_shortage(enum fd_need need)
{
	shortages[need]++;
}

uint64_t fd_shortages(enum fd_need need)
{
	return shortages[need];
}

bool fd_explain_shortage(struct error *err)
{
	if (machine_ran_out)
		error_set(err, 0, "the machine ran out of file descriptors; raise fs.file-max");
	else
		error_set(err, 0,
			  "file descriptors ran out; raise psamp's limit of %llu (`ulimit -n`)",
			  (unsigned long long)own_limit());
	err->errnum = EMFILE;
	return false;
}
