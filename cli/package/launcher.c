// bin/psamp of the relocatable tarball. It is static, and runs the real program with the loader and
// libraries in ../lib/psamp. It sets no variable, since the command of `psamp run` would inherit
// it.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	char self[PATH_MAX] = "", *folder, *loader, *program;
	char *slash =
		readlink("/proc/self/exe", self, sizeof(self) - 1) > 0 ? strrchr(self, '/') : NULL;
	if (!slash) {
		fputs("psamp: /proc is not mounted, and psamp cannot work without it\n", stderr);
		return 1;
	}
	*slash = '\0';
	char **words = calloc((size_t)argc + 5, sizeof(*words));
	if (!words || asprintf(&folder, "%s/../lib/psamp", self) < 0 ||
	    asprintf(&loader, "%s/psamp", folder) < 0 || asprintf(&program, "%s.bin", loader) < 0)
		abort();
	// The loader would split a path at a colon; it expands this one afterwards.
	memcpy(words, (char *[]){ loader, "--library-path", "$ORIGIN", program },
	       4 * sizeof(*words));
	for (int i = 1; i < argc; i++)
		words[3 + i] = argv[i];
	execv(loader, words);
	fprintf(stderr,
		"psamp: cannot run %s: %m; keep the tarball's bin and lib folders together\n",
		loader);
	free(words);
	return 1;
}
