// What came of a stop that landed in a system call.
#pragma once

enum repair {
	REPAIR_NONE, // none was needed
	REPAIR_RESTARTED,
	REPAIR_FINISHED,
	REPAIR_EXEC_REPEATED,
	HARM_NEAR_MISS, // the call is one that cannot be repaired, but it was through
	HARM_SHORT_TRANSFER,
	HARM_REPAIR_REFUSED, // a short transfer, as every other in that process would be
	HARM_INTERRUPTED,
	HARM_RIGHTS_LOST,
	HARM_RIGHTS_MAYBE_LOST,
};
