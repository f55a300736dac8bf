// An ELF core file: its notes, and the memory that it holds. Only the headers and the notes are
// read ahead, so a core of any size takes the same memory.
#pragma once

#include <signal.h>
#include <sys/procfs.h>

#include "core/error.h"
#include "core/text.h"
#include "core/vec.h"
#include "symbolize/x86_64/syscall.h"

struct core_segment {
	uint64_t start, end;
	uint64_t offset, dumped; // how many of its first bytes were to be written
	bool writable, executable;
};

struct core_thread {
	int tid;
	struct stopped_regs stop;
};

// A part of a file that was mapped.
struct core_file_range {
	uint64_t start, end, offset;
	const char *path;
};

struct elf_core {
	int fd;
	uint64_t size, whole_size;
	VEC(struct core_segment) segments; // in order, like the next
	VEC(struct core_file_range) files;
	struct text file_note;
	VEC(struct core_thread) threads; // the one that got the signal is first
	struct elf_prpsinfo process;
	siginfo_t signal;
	uint64_t vdso, program_headers;
	bool missed_memory; // a read has fallen in the part that was cut off
};

// Takes over fd. Call elf_core_fini() even if it fails.
bool elf_core_open(struct elf_core *core, int fd, const char *name, struct error *err);
void elf_core_fini(struct elf_core *core);

const struct core_segment *elf_core_segment(const struct elf_core *core, uint64_t address);

// Returns how many bytes it has from that address on, within one segment.
size_t elf_core_read(struct elf_core *core, uint64_t address, void *buffer, size_t size);
