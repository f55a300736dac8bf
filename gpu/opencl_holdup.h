// Which kernel a thread that waits in OpenCL is held up by.
#pragma once

#include "gpu/opencl_log.h"

struct opencl_holdup {
	const char *call; // that the thread is in
	const char *kernel, *device;
	uint32_t queue;
	size_t kernels_behind;
	bool has_wait_list; // and psamp cannot tell whether all of that is complete
	int64_t since_ns; // from when nothing has finished in that queue, on the recording's clock
};

// False unless the thread, by its own id, waits for a kernel or for what is behind one.
bool opencl_find_holdup(const struct opencl_log *log, int tid, struct opencl_holdup *out);
