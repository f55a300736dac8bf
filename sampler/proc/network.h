// What has gone through a network namespace. Linux keeps no count of a connection that is closed,
// so this is the only trace that a brief one leaves.
#pragma once

#include "sampler/target.h"

struct network_traffic {
	int64_t connections; // of TCP, that were established
	int64_t bytes;	     // with headers
	int64_t payload_bytes;
	bool is_foreign; // psamp is in another, and so cannot ask about its sockets
};

// Starts a count. Each namespace is read once in it, and at each count while the tree is in it.
void network_begin(struct targets *targets);

// Since the last count, by anyone in the process's namespace. `has_run`: it may be in another now.
struct network_traffic network_count(const struct process *process, bool has_run);

// Whether psamp's own has had one since the last call.
bool network_has_new_connection(const struct targets *targets);
