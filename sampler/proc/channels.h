// A process's pipes and sockets, as far as they say where its bytes and wake-ups come from.
#pragma once

#include "sampler/target.h"

// Of one process, at one count. Start it with all zeros.
struct channels {
	const struct map *tcp_totals; // as socket_count_bytes() gives them
	struct map ends;	      // by inode: how many descriptors it has on a pipe or socket
	VEC(uint64_t) sockets;	      // their inodes, once each
	size_t standard_sockets;      // the first so many are its stdin, stdout or stderr
};

// Adds to what is there.
void channels_list(struct channels *channels, const struct process *process);
void channels_fini(struct channels *channels);

// Whether one of the descriptors in the thread's poll can bring bytes from another process, other
// than over TCP. An event loop's pipe to itself cannot.
bool channels_can_feed(const struct channels *channels, const struct thread *thread);

// send() and recv() add to no count of bytes, and a long write adds only when it is through. So in
// some waits each early wake-up stands for data. Returns what tells one such wait from another, or
// 0.
uint64_t channels_uncounted(const struct channels *channels, const struct thread *thread);
