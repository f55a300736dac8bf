// How gpu/ reads a process that has no shim.
#pragma once

#include "core/base.h"

struct gpu_target {
	void *context;
	bool (*read)(void *context, uint64_t address, void *buffer, size_t size);
	// Opens a regular file as the process would, or returns -1.
	int (*open)(void *context, const char *path);
};
