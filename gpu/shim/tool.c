// The entry points that the runtime calls, and the slots that the shim takes.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/shim/forks.h"
#include "gpu/shim/hooks.h"
#include "gpu/shim/pending.h"

enum {
	MAX_DEVICES = 256,
	FIRST_STEP_WITH_NEW_QUEUES = 0x10
};

struct table {
	uint32_t major, bytes, step, reserved;
	void *slots[];
};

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
	runtime.agent_get_info(agent, HSA_AGENT_INFO_NODE, &record.number);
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
	bool moved = slot >= COPY_ON_ENGINE_SLOT && has_inserted_slots(extension);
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
	runtime.intercept_create = *extension_slot(extension, INTERCEPT_CREATE_SLOT);
	runtime.intercept_register = *extension_slot(extension, INTERCEPT_REGISTER_SLOT);
#define TAKE(name) *(name) = hook_##name;
	HOOKS(TAKE)
#undef TAKE
	if (has_inserted_slots(extension)) {
		runtime.copy_on_engine = extension->slots[COPY_ON_ENGINE_SLOT];
		extension->slots[COPY_ON_ENGINE_SLOT] = hook_copy_on_engine;
	}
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
	if (extension->step >= FIRST_STEP_WITH_NEW_QUEUES)
		report_problem(PROBLEM_NEW_QUEUES, extension->step);
	runtime.aborts_when_full = table->major == 1;
	take_slots(table->slots[0], extension);
	device_count = 0;
	runtime.iterate_agents(add_device, NULL);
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
	loaded = false;
}
