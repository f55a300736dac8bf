// The entry points that the runtime calls, and the slots that the shim takes.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/shim/forks.h"
#include "gpu/shim/hooks.h"
#include "gpu/shim/queues.h"

enum {
	MAX_DEVICES = 256,
	AGENT_INFO_DRIVER_ID = 0xa112, // from ROCm 5.7
};

struct table {
	uint32_t major, bytes, step, reserved;
	void *slots[];
};

const bool channel_is_opencl = false;
struct runtime runtime;
static hsa_agent_t devices[MAX_DEVICES];
static uint16_t device_count;
static bool loaded;

// From ROCm 5.3 a preloaded library with this symbol is a tool, whatever became of HSA_TOOLS_LIB.
EXPORTED const uint32_t HSA_AMD_TOOL_PRIORITY = 1000;
EXPORTED bool OnLoad(void *root, uint64_t version, uint64_t failures, const char *const *failed);
EXPORTED void OnUnload(void);

uint16_t device_of(hsa_agent_t agent)
{
	for (uint16_t device = 0; device < device_count; device++)
		if (devices[device].handle == agent.handle)
			return device;
	return NO_DEVICE;
}

void report_problem(enum ring_problem problem, uint64_t detail)
{
	channel_send(
		(struct ring_record){ .kind = RING_PROBLEM, .number = problem, .value = detail },
		NULL, 0);
}

static hsa_status_t add_device(hsa_agent_t agent, void *unused)
{
	hsa_device_type_t type = HSA_DEVICE_TYPE_CPU;
	runtime.agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type);
	if (type != HSA_DEVICE_TYPE_GPU || device_count == MAX_DEVICES)
		return HSA_STATUS_SUCCESS;
	char architecture[65] = "", name[65] = "", text[132];
	struct ring_record record = { .kind = RING_DEVICE, .device = device_count };
	runtime.agent_get_info(agent, HSA_AGENT_INFO_NAME, architecture);
	runtime.agent_get_info(agent, (hsa_agent_info_t)HSA_AMD_AGENT_INFO_PRODUCT_NAME, name);
	uint32_t driver_id = 0, domain = 0, place = 0;
	runtime.agent_get_info(agent, (hsa_agent_info_t)AGENT_INFO_DRIVER_ID, &driver_id);
	runtime.agent_get_info(agent, (hsa_agent_info_t)HSA_AMD_AGENT_INFO_DOMAIN, &domain);
	runtime.agent_get_info(agent, (hsa_agent_info_t)HSA_AMD_AGENT_INFO_BDFID, &place);
	record.value = driver_id;
	record.id = (uint64_t)domain << 32 | place;
	channel_send(record, text,
		     (size_t)snprintf(text, sizeof(text), "%s\n%s", architecture, name));
	devices[device_count++] = agent;
	return HSA_STATUS_SUCCESS;
}

static bool has_slot(const struct table *table, size_t slot)
{
	return table->bytes >= sizeof(*table) + (slot + 1) * sizeof(void *);
}

static bool has_inserted_slots(const struct table *extension)
{
	return extension->bytes >= BYTES_WITH_INSERTED_SLOTS;
}

static void **extension_slot(struct table *extension, size_t slot)
{
	bool moved = slot >= FIRST_INSERTED_SLOT && has_inserted_slots(extension);
	return &extension->slots[slot + (moved ? INSERTED_SLOTS : 0)];
}

static bool is_known(const struct table *root)
{
	if (root->major < 1 || root->major > 3 || !has_slot(root, 1))
		return false;
	const struct table *core = root->slots[0], *extension = root->slots[1];
	return core->major >= 1 && core->major <= 2 && has_slot(core, 94) &&
	       extension->major >= 1 && extension->major <= 2 && has_slot(extension, 38);
}

static void take_slots(struct table *core, struct table *extension)
{
#define SAVE(name, number)                                                                         \
	void **name = &core->slots[number];                                                        \
	runtime.name = *(name);
	CORE_SLOTS(SAVE)
#undef SAVE
#define SAVE(name, number)                                                                         \
	void **name = extension_slot(extension, number);                                           \
	runtime.name = *(name);
	EXTENSION_SLOTS(SAVE)
#undef SAVE
#define TAKE(name) *(name) = hook_##name;
	HOOKS(TAKE)
#undef TAKE
#define TAKE(name, number)                                                                         \
	if (has_inserted_slots(extension) && has_slot(extension, number)) {                        \
		runtime.name = extension->slots[number];                                           \
		extension->slots[number] = hook_##name;                                            \
	}
	LATER_SLOTS(TAKE)
#undef TAKE
}

// The driver does not serve a forked child, and the shim's thread is not there.
static void stand_aside(void)
{
	runtime.active = false;
}

// It always returns true, as ROCm 5.2 later crashes over a tool that refused. It may be called
// twice.
bool OnLoad(void *root, uint64_t version, uint64_t failures, const char *const *failed)
{
	static bool watches_the_end;
	const struct table *table = root;
	if (loaded || !channel_send((struct ring_record){ .kind = RING_STARTED }, NULL, 0))
		return true;
	loaded = true;
	if (!is_known(table)) {
		report_problem(PROBLEM_TABLE_VERSION, table->major);
		return true;
	}
	struct table *extension = table->slots[1];
	if (extension->bytes > MOST_KNOWN_BYTES) {
		report_problem(PROBLEM_TABLE_SIZE, extension->step);
		return true;
	}
	runtime.reads_packets_back = extension->bytes >= BYTES_WHEN_HIP_READS_BACK;
	runtime.has_rings_on_device = strcmp(getenv("HSA_ALLOCATE_QUEUE_DEV_MEM") ?: "", "1") == 0;
	take_slots(table->slots[0], extension);
	device_count = 0;
	runtime.iterate_agents(add_device, NULL);
	if (!device_count)
		report_problem(PROBLEM_NO_GPU, 0);
	// Registered now, this runs before the runtime's own destructors.
	watches_the_end = watches_the_end ||
			  (watch_forks(NULL, NULL, stand_aside) && atexit(pending_stop) == 0);
	runtime.active = watches_the_end && pending_start();
	roctx_listen();
	return true;
}

// Only the last hsa_shut_down() calls this, and a new hsa_init() may follow.
void OnUnload(void)
{
	pending_stop();
	pending_destroy_signals();
	queues_forget_all();
	loaded = false;
}
