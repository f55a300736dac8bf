#include "core/verdict.h"

const char *const verdict_words[VERDICT_COUNT + 1] = {
	"deadlock", "abandoned-lock", "gpu-stall", "io-stall", "stopped", "spinning",
	"waiting",  "running",	      "exited",	   "unknown",  "crash",	  "odd-rank",
};
