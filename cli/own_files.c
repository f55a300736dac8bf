#include "cli/own_files.h"

#include <limits.h>

#include "sampler/proc/procfs.h"

char *own_folder(void)
{
	char self[PATH_MAX] = "";
	procfs_link(self, sizeof(self), "self/exe");
	return must_format("%.*s", (int)(path_base(self) - self), self);
}

// NULL unless this is the tarball's psamp.
static char *find_launcher(const char *self)
{
	scoped_free char *bundled = must_format("%s.bin", self);
	return access(bundled, F_OK) == 0
		       ? must_format("%.*s../../bin/psamp", (int)(path_base(self) - self), self)
		       : NULL;
}

char *own_command(void)
{
	char self[PATH_MAX] = "";
	procfs_link(self, sizeof(self), "self/exe");
	return find_launcher(self) ?: must_strdup(self);
}

char *own_program(void)
{
	char self[PATH_MAX] = "";
	procfs_link(self, sizeof(self), "self/exe");
	return find_launcher(self) ?: must_strdup("/proc/self/exe");
}
