// HotSpot as a runtime.
#include "symbolize/runtimes/jvm/origin.h"
#include "symbolize/runtimes/jvm/stacks.h"
#include "symbolize/runtimes/jvm/threads.h"
#include "symbolize/runtimes/jvm/waits.h"

const struct runtime jvm_runtime = { "jvm",
				     .decode_wait = jvm_decode_wait,
				     .examine = jvm_examine,
				     .frames = &jvm_frames,
				     .name_thread = jvm_name_thread,
				     .origin_of = jvm_origin_of };
