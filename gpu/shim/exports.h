// Finds a function in the libraries that are loaded. dlsym() would wait for the loader's lock,
// which is held while a constructor runs, and that constructor may be waiting for this very thread.
#pragma once

#include <stdbool.h>

// What a thread has last found for one name. All zeros is nothing yet.
struct found_export {
	void *function;
	unsigned long long as_of; // the count of libraries loaded and unloaded
};

// The first definition in a library that comes after the shim, whether it was opened RTLD_LOCAL or
// not; or NULL. It searches again only if a library has come or gone.
void *export_after_shim(const char *name, struct found_export *known);

// The first definition in any library, or NULL.
void *export_anywhere(const char *name);
