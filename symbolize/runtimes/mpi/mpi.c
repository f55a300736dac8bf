// The loops in which Open MPI and MPICH wait. These call plug-ins and network libraries of any
// name, so only the program's own code, and copying a message, are taken for work inside them.
#include "symbolize/runtimes/frames.h"

static enum frame_role role_of(const struct frame *frame)
{
	const char *name = frame_function(*frame);
	if (symbol_is_among(name,
			    NAMES("opal_progress", "ompi_request_default_wait",
				  "ompi_request_default_wait_all", "ompi_request_default_wait_any",
				  "ompi_request_default_wait_some", "ompi_request_wait_completion",
				  "ompi_sync_wait_mt", "mca_pml_ob1_recv", "MPID_Progress_wait",
				  "MPIDI_CH3I_Progress", "MPIR_Wait", "MPIR_Wait_impl",
				  "MPIR_Wait_state", "MPIR_Waitall", "MPIR_Waitall_impl",
				  "MPIR_Waitall_state", "MPIR_Waitany", "MPIR_Waitany_impl",
				  "MPIR_Waitany_state", "MPIR_Waitsome", "MPIR_Waitsome_impl",
				  "MPIR_Waitsome_state")))
		return FRAME_POLLS;
	// The library may be linked in.
	bool is_plumbing = frame_is_in_program(*frame)
				   ? symbol_has_prefix_among(
					     name, NAMES("opal_", "ompi_", "mca_", "MPID", "MPIR_"))
				   : !frame_moves_memory(*frame);
	return is_plumbing ? FRAME_IS_PLUMBING : FRAME_OF_OTHERS;
}

static enum code_origin origin_of(const struct stored_frame *frame)
{
	bool is_in_program = *frame->module && !strstr(frame->module_name, ".so");
	if (starts_with(frame->function, "PMPI_") ||
	    (!is_in_program && starts_with(frame->function, "MPI_")))
		return ORIGIN_COLLECTIVE;
	bool is_library =
		!is_in_program &&
		symbol_has_prefix_among(frame->module_name,
					NAMES("libmpi.", "libmpi_", "libmpich", "libopen-", "mca_",
					      "libucp", "libuct", "libucs", "libucc"));
	return is_library ? ORIGIN_LIBRARY : ORIGIN_USER;
}

const struct runtime mpi_runtime = { "mpi", .role_of = role_of, .origin_of = origin_of };
