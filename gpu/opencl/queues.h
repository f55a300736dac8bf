// The program's queues and their devices. Each queue has profiling turned on, and a program that
// did not ask for that is not shown it.
#pragma once

#include "gpu/opencl/loader.h"

struct queue_identity {
	uint32_t number; // from 1; 0 if there is no such queue
	uint16_t device;
	bool is_out_of_order;
};

// Puts its own functions in the place of those that make or reveal a queue's properties.
void queues_take_slots(cl_icd_dispatch *table);

// It takes no lock for a queue that it knows, and does not look into one that it does not.
struct queue_identity queue_find(cl_command_queue handle);
// For a handle that is known to be valid. Extensions can make queues behind the layer's back.
struct queue_identity queue_meet(cl_command_queue handle);
