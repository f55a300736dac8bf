// A socket's addresses, its peer on this host, and how much it has carried.
#pragma once

#include "sampler/target.h"

struct inet_socket {
	uint64_t inode;
	const char *protocol;
	char local[56], remote[56]; // ADDRESS:PORT; remote is empty if there is none
	uint64_t unsent_bytes;
};

// The tables of one network namespace, kept for one look. All zeros is empty.
struct socket_tables {
	char namespace[64];
	VEC(struct inet_socket) inet;
};

void socket_tables_fini(struct socket_tables *tables);

// "TCP socket 127.0.0.1:4000 to 127.0.0.1:80", "unix socket /run/x", or nothing if it is unknown.
void socket_describe(struct socket_tables *tables, int tid, uint64_t inode, struct text *out);

// The inode of the other end, or 0. It is 0 as well while data is on its way to a reader.
uint64_t socket_peer(struct socket_tables *tables, int tid, uint64_t inode, bool reading);

// Maps the inode of each TCP socket in psamp's network namespace to 1 + the bytes it has moved.
void socket_count_bytes(struct map *bytes);

// Whether the text of /proc/net/unix has that socket.
bool socket_table_lists_unix(const char *table, uint64_t inode);
