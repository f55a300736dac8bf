// A process whose code psamp is changing: its memory, a held thread to make system calls with, and
// the directory of what has been patched. That lies in the process, below the arena, so that a fork
// has it too and a later psamp can undo the work of one that was killed.
#pragma once

#include "instrument/emit.h"
#include "sampler/stop/inject.h"
#include "sampler/target.h"
#include "sampler/trace/positions.h"

struct patient {
	struct process *process;
	const struct ids *held;
	bool is_whole; // all of its threads are held
	int memory_fd;
	struct memory_reader memory;
	struct injection injection;
};

// Reads its list of mappings afresh. patient_fini() is due either way.
bool patient_init(struct patient *patient, struct process *process, const struct ids *held,
		  bool is_whole, struct error *err);
void patient_fini(struct patient *patient);

static inline struct mappings *patient_mappings(const struct patient *patient)
{
	return &patient->process->view.space->mappings;
}

#define patient_call(patient, name, ...)                                                           \
	injection_call(&(patient)->injection, (struct call){ SYS_##name, { __VA_ARGS__ } })

// It ignores the protection of the pages.
bool patient_write(const struct patient *patient, uint64_t address, const void *bytes, size_t size);

// Ends the system calls first, since a signal may come during those.
void patient_find_positions(struct patient *patient, struct positions *out);

// Writes each page at once, where it has the other of `before` and `after`.
bool patient_change(const struct patient *patient, uint64_t region,
		    const struct code_change *changes, size_t count, bool back);

// A module that psamp has seen to. The first entry's `low` is the number of entries.
struct patched {
	uint64_t low; // the address of its first segment, or 0 for an entry that is free
	uint64_t inode;
	uint64_t region, region_bytes; // 0 if it needed none
};

struct directory {
	VEC(struct patched) entries;
	uint64_t address;
};

void directory_read(struct directory *directory, const struct patient *patient, uint64_t arena);
bool directory_add(struct directory *directory, const struct patient *patient,
		   struct patched entry);
// Unmaps the entry's region.
void directory_remove(struct directory *directory, struct patient *patient, struct patched *entry);

// Whether the module is still there.
bool patched_is_loaded(const struct patched *entry, const struct patient *patient);
