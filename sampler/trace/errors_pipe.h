// The psamp that a rewritten program starts has that program's stderr. A daemon lets go of its own,
// and whoever reads the other end must not be kept waiting by psamp.
#pragma once

#include "sampler/target.h"

struct errors_pipe {
	int64_t next_check_ns;
	bool was_unshared;
};

// Puts /dev/null in its place once two checks in a row find no target that has it.
void errors_pipe_tend(struct errors_pipe *pipe, const struct targets *targets);
