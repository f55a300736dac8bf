// Names a kernel without a shim. The runtime keeps a list of its code objects for debuggers.
#pragma once

#include "core/text.h"
#include "gpu/target.h"

// `debug_list` is the address of the runtime's _amdgpu_r_debug. Adds the symbol, still mangled.
bool gpu_find_kernel_symbol(const struct gpu_target *target, uint64_t debug_list,
			    uint64_t kernel_object, struct text *out);
