// Where a rewritten program asks for an arena, if it runs below a process that psamp records.
// instrument/stub/layout.h has the names.
#pragma once

#include <stdbool.h>

// A listening socket, or -1. A knock sends the calling thread SIGCHLD.
int door_open(int root_pid);

struct knock {
	int connection; // the program waits for a byte there, or for its end
	int pid, arena_fd;
};

// Takes the next knock of the root process or a descendant, if there is one.
bool door_next(int door, int root_pid, struct knock *knock);
