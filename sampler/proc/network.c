#include "sampler/proc/network.h"

#include "sampler/proc/procfs.h"

enum {
	HEADER_BYTES = 66, // of Ethernet, IP and TCP with time stamps
	MAX_NAMESPACES = 256
};

struct netns {
	uint64_t inode;
	uint64_t count; // the one in which it was last read
	struct network_traffic total, fresh;
};

struct namespaces {
	VEC(struct netns) known;
	uint64_t own, count;
	int64_t own_connections;
};

static void namespaces_fini(void *namespaces)
{
	vec_fini(&((struct namespaces *)namespaces)->known);
}

static struct namespaces *namespaces_of(const struct targets *targets)
{
	static const struct part part = { sizeof(struct namespaces), namespaces_fini };
	return targets_part(targets, &part);
}

static uint64_t namespace_of(int tid)
{
	char link[64];
	return procfs_link(link, sizeof(link), "%d/ns/net", tid) && strchr(link, '[')
		       ? strtoull(strchr(link, '[') + 1, NULL, 10)
		       : 0;
}

// Each device has eight counts of what it received, bytes and packets first, and then of what it
// sent.
static void read_devices(int tid, struct network_traffic *out)
{
	scoped_text devices = { 0 };
	procfs_read(&devices, "%d/net/dev", tid);
	int64_t packets = 0;
	for (char *cursor = devices.at; cursor && (cursor = strchr(cursor, ':'));) {
		cursor++;
		for (int column = 0; column <= 9; column++) {
			int64_t count = strtoll(cursor, &cursor, 10);
			out->bytes += column % 8 == 0 ? count : 0;
			packets += column % 8 == 1 ? count : 0;
		}
	}
	out->payload_bytes = out->bytes - HEADER_BYTES * packets;
}

// A line of names comes before that of the numbers.
static int64_t read_connections(int tid)
{
	enum {
		ACTIVE_OPENS = 4,
		PASSIVE_OPENS,
		ATTEMPT_FAILS
	};
	scoped_text protocols = { 0 };
	char *names =
		procfs_read(&protocols, "%d/net/snmp", tid) ? strstr(protocols.at, "\nTcp:") : NULL;
	char *cursor = names ? strstr(names + 1, "\nTcp:") : NULL;
	if (!cursor)
		return 0;
	cursor += strlen("\nTcp:");
	int64_t counts[ATTEMPT_FAILS + 1];
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
		counts[i] = strtoll(cursor, &cursor, 10);
	return counts[ACTIVE_OPENS] + counts[PASSIVE_OPENS] - counts[ATTEMPT_FAILS];
}

static void refresh(struct netns *netns, int tid, uint64_t count)
{
	struct network_traffic now = { .connections = read_connections(tid) },
			       before = netns->total;
	read_devices(tid, &now);
	bool follows = netns->count && netns->count + 1 == count;
	netns->fresh = (struct network_traffic){ 0 };
	if (follows) {
		netns->fresh.connections = MAX(now.connections - before.connections, 0);
		netns->fresh.bytes = MAX(now.bytes - before.bytes, 0);
		netns->fresh.payload_bytes = MAX(now.payload_bytes - before.payload_bytes, 0);
	}
	netns->total = now;
	// If nothing could be read, the process may have just ended.
	netns->count = now.bytes || now.connections ? count : 0;
}

void network_begin(struct targets *targets)
{
	struct namespaces *all = namespaces_of(targets);
	if (!all->count++)
		all->own = namespace_of(getpid());
	if (all->known.len > MAX_NAMESPACES)
		all->known.len = 0;
}

struct network_traffic network_count(const struct process *process, bool has_run)
{
	static const struct part part = { .size = sizeof(uint64_t) };
	struct namespaces *all = namespaces_of(process->targets);
	uint64_t *inode = process_part(process, &part);
	if (has_run || !*inode)
		*inode = namespace_of(process->live_tid) ?: all->own;
	size_t index = 0;
	while (index < all->known.len && all->known.at[index].inode != *inode)
		index++;
	if (index == all->known.len)
		vec_push(&all->known, { .inode = *inode });
	struct netns *netns = &all->known.at[index];
	if (netns->count != all->count)
		refresh(netns, process->live_tid, all->count);
	netns->fresh.is_foreign = *inode != all->own;
	return netns->fresh;
}

bool network_has_new_connection(const struct targets *targets)
{
	int64_t *total = &namespaces_of(targets)->own_connections, before = *total;
	*total = read_connections(getpid());
	return *total > before;
}
