#include "cli/salvage.h"

#include <errno.h>
#include <fcntl.h>

#include "core/io.h"
#include "core/replay.h"

struct profile *salvage_journal(const struct journal *journal, const struct debug_options *debug)
{
	static const struct debug_options none;
	struct profile *profile = journal_replay(journal);
	profile_rename(profile, debug ?: &none, debug && debug->dir_count);
	return profile;
}

int salvage_open(struct journal *journal, const char *path, struct error *err)
{
	scoped_fd fd = open_regular(AT_FDCWD, path);
	if (fd < 0)
		error_set(err, errno, "cannot read %s", path);
	return fd >= 0 && journal_init_existing(journal, fd, path, err) ? fd_take(&fd) : -1;
}
