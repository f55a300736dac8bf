// The loops in which Open MPI and MPICH wait. These call plug-ins and network libraries of any
// name, so only the program's own code inside them is taken for work.
#include "symbolize/runtimes/frames.h"

static enum frame_role role_of(const struct frame *frame)
{
	static const char *const waits[] = { "opal_progress",
					     "ompi_request_default_wait",
					     "ompi_request_wait",
					     "ompi_sync_wait",
					     "mca_pml_ob1_recv",
					     "MPID_Progress_wait",
					     "MPIDI_CH3I_Progress",
					     "MPIR_Wait",
					     NULL };
	static const char *const own[] = { "opal_", "ompi_", "mca_", "MPID", "MPIR_", NULL };
	const char *name = frame_function(*frame);
	if (symbol_has_prefix_among(name, waits))
		return FRAME_POLLS;
	return symbol_has_prefix_among(name, own) || !frame_is_in_program(*frame)
		       ? FRAME_IS_PLUMBING
		       : FRAME_OF_OTHERS;
}

const struct runtime mpi_runtime = { "mpi", .role_of = role_of };
