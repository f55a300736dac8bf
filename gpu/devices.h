// The GPUs and their sensors, from the driver's files.
#pragma once

#include "core/vec.h"

struct gpu_device {
	int64_t index; // as in HIP_VISIBLE_DEVICES
	int64_t node;
	uint64_t driver_id, unique_id, pci_place;
	char name[64], architecture[32];
	char *folder, *sensors; // NULL if there is none
};

struct gpu_devices {
	struct gpu_device *at;
	size_t len, cap;
};

// What a process can tell of a GPU. Its numbers for them leave out those that it may not use.
struct gpu_identity {
	uint64_t driver_id; // 0 if it is not known, like the next
	uint64_t pci_place; // the domain in the upper half, and the bus, slot and function below
	uint16_t own_number;
};

// `sysfs` is where /sys is.
void gpu_devices_list(struct gpu_devices *devices, const char *sysfs);
void gpu_devices_fini(struct gpu_devices *devices);
// NULL unless just one is that GPU.
const struct gpu_device *gpu_devices_find(const struct gpu_devices *devices,
					  struct gpu_identity identity);

// Passes on each value that can be read.
void gpu_device_read_sensors(const struct gpu_device *device,
			     void (*visit)(const char *name, int64_t value, const char *unit,
					   void *context),
			     void *context);
