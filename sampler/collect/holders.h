// Finds who could end each wait: a lock's owner, the other end of a pipe or socket, a child.
#pragma once

#include "sampler/proc/open_files.h"
#include "sampler/proc/sockets.h"

struct holder_search {
	struct targets *targets;
	bool all;     // else a wait whose search is costly is searched less often the older it gets
	bool outside; // look among the processes that are not watched, too
	// Starts to watch another process, and takes a first look at it. NULL if that fails.
	struct process *(*watch)(void *context, int pid);
	void *context;

	struct open_files files;
	struct socket_tables sockets;
};

// Brings the holders of every thread's wait up to date, those of the holders included.
void holders_search(struct holder_search *search);
