// From a packet's kernel object to its name.
#include <pthread.h>
#include <stdlib.h>

#include "gpu/shim/hooks.h"

struct kernel {
	uint64_t object;
	hsa_executable_symbol_t unannounced; // 0 once it is announced or unloaded
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct kernel *kernels;
static size_t count, room;

static struct kernel *slot_for(struct kernel *table, size_t size, uint64_t object)
{
	size_t index = (object * 0x9e3779b97f4a7c15U >> 32) % size;
	while (table[index].object && table[index].object != object)
		index = (index + 1) % size;
	return &table[index];
}

static bool make_room(void)
{
	if (2 * count < room)
		return true;
	size_t size = room ? 2 * room : 256;
	struct kernel *table = calloc(size, sizeof(*table));
	if (!table)
		return false;
	for (size_t i = 0; i < room; i++)
		if (kernels[i].object)
			*slot_for(table, size, kernels[i].object) = kernels[i];
	free(kernels);
	kernels = table;
	room = size;
	return true;
}

static hsa_status_t note_symbol(hsa_executable_t executable, hsa_executable_symbol_t symbol,
				void *is_loaded)
{
	hsa_symbol_kind_t kind = HSA_SYMBOL_KIND_VARIABLE;
	uint64_t object = 0;
	runtime.executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_TYPE, &kind);
	if (kind == HSA_SYMBOL_KIND_KERNEL)
		runtime.executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT,
						   &object);
	pthread_mutex_lock(&lock);
	if (object && make_room()) {
		struct kernel *kernel = slot_for(kernels, room, object);
		count += !kernel->object;
		*kernel = (struct kernel){ object, { *(bool *)is_loaded ? symbol.handle : 0 } };
	}
	pthread_mutex_unlock(&lock);
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hook_executable_freeze(hsa_executable_t executable, const char *options)
{
	hsa_status_t status = runtime.executable_freeze(executable, options);
	if (status == HSA_STATUS_SUCCESS && runtime.active)
		runtime.executable_iterate_symbols(executable, note_symbol, &(bool){ true });
	return status;
}

hsa_status_t hook_executable_destroy(hsa_executable_t executable)
{
	if (runtime.active)
		runtime.executable_iterate_symbols(executable, note_symbol, &(bool){ false });
	return runtime.executable_destroy(executable);
}

static bool send_name(const struct kernel *kernel)
{
	uint32_t length = 0;
	runtime.executable_symbol_get_info(kernel->unannounced,
					   HSA_EXECUTABLE_SYMBOL_INFO_NAME_LENGTH, &length);
	char *name = calloc(1, (size_t)length + 1);
	bool sent = name &&
		    runtime.executable_symbol_get_info(kernel->unannounced,
						       HSA_EXECUTABLE_SYMBOL_INFO_NAME,
						       name) == HSA_STATUS_SUCCESS &&
		    channel_send((struct ring_record){ .kind = RING_KERNEL_NAME,
						       .value = kernel->object },
				 name, length);
	free(name);
	return sent;
}

void kernel_announce(uint64_t object)
{
	pthread_mutex_lock(&lock);
	struct kernel *kernel = room ? slot_for(kernels, room, object) : NULL;
	if (kernel && kernel->unannounced.handle && send_name(kernel))
		kernel->unannounced.handle = 0;
	pthread_mutex_unlock(&lock);
}
