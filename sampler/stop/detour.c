#include "sampler/stop/detour.h"

#include <elf.h>
#include <errno.h>
#include <sys/uio.h>

#include "sampler/proc/auxv.h"
#include "sampler/stop/tracer.h"
#include "symbolize/elf/maps.h"

enum {
	MAX_SEGMENTS = 32
};

// The last bytes of the last page of an ELF image's code, if the code ends before them.
static uint64_t slack_of(const struct memory_reader *memory, uint64_t base, size_t size)
{
	Elf64_Ehdr header;
	Elf64_Phdr segments[MAX_SEGMENTS];
	if (!base || !memory_read(memory, base, &header, sizeof(header)) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phnum > MAX_SEGMENTS ||
	    !memory_read(memory, base + header.e_phoff, segments,
			 header.e_phnum * sizeof(*segments)))
		return 0;
	uint64_t bias = 0, place = 0;
	for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++) {
		if (segment->p_type != PT_LOAD)
			continue;
		bias = segment->p_offset ? bias : base - segment->p_vaddr;
		uint64_t start = bias + segment->p_vaddr, end = start + segment->p_memsz;
		if (place && start < place + size)
			place = 0;
		if (!place && segment->p_flags & PF_X && -end % PAGE_BYTES >= size)
			place = end + -end % PAGE_BYTES - size;
	}
	return place;
}

// A psamp that was killed may have written only a part of the code.
static bool is_blank_or_ours(const uint8_t bytes[DETOUR_BYTES])
{
	for (size_t i = 0; i < DETOUR_BYTES; i++)
		if (bytes[i] && bytes[i] != detour_code[i])
			return false;
	return true;
}

// These three are never unloaded.
static void find_bases(int tid, uint64_t bases[3])
{
	struct auxv auxv = auxv_read(tid);
	bases[0] = auxv.vdso;
	bases[1] = auxv.loader;
	bases[2] = auxv.headers & -(uint64_t)PAGE_BYTES;
}

uint64_t detour_find_room(int tid, const struct memory_reader *memory, size_t size)
{
	uint64_t bases[3], place = 0;
	find_bases(tid, bases);
	for (size_t i = ARRAY_SIZE(bases); i-- && !place;)
		place = slack_of(memory, bases[i], DETOUR_BYTES + size);
	return place;
}

// Some linkers leave the file's next bytes in the slack, and the vDSO's section headers may lie
// there. No program reads those, but a debugger may.
uint64_t detour_find_place(int tid, const struct memory_reader *memory)
{
	uint64_t bases[3];
	find_bases(tid, bases);
	uint64_t second_best = 0;
	for (size_t i = 0; i < ARRAY_SIZE(bases); i++) {
		uint8_t bytes[DETOUR_BYTES];
		uint64_t place = slack_of(memory, bases[i], DETOUR_BYTES);
		if (!place || !memory_read(memory, place, bytes, sizeof(bytes)))
			continue;
		if (is_blank_or_ours(bytes))
			return place;
		second_best = place;
	}
	return second_best;
}

bool detour_begin(struct detour *detour, int tid, const struct stopped_regs *stop)
{
	struct memory_reader memory = tracer_memory(tid);
	detour->tid = tid;
	return detour_plan_begin(&detour->plan, &memory, stop);
}

static bool is_writable(int tid, uint64_t first, uint64_t last)
{
	scoped_text text = { 0 };
	scoped_vec struct mappings mappings = { 0 };
	if (procfs_read(&text, "%d/maps", tid) && text.len)
		maps_parse(text.at, &mappings);
	const struct mapping *mapping = maps_find(&mappings, first);
	return mapping && mapping->writable && last < mapping->end;
}

// ptrace would write into a guard page too, where the thread could not read the frame. But only
// ptrace makes the main thread's stack grow.
bool detour_write_stack(int tid, uint64_t address, const void *words, size_t size)
{
	struct iovec local = { (void *)words, size }, remote = { (void *)(uintptr_t)address, size };
	if (process_vm_writev(tid, &local, 1, &remote, 1, 0) == (ssize_t)size)
		return true;
	uint64_t word;
	return tracer_peek(tid, address, &word) && is_writable(tid, address, address + size - 1) &&
	       tracer_poke(tid, address, words, size);
}

// The code is looked for each time: the program may have dropped or replaced that page.
enum detour_result detour_commit(const struct detour *detour)
{
	struct memory_reader memory = tracer_memory(detour->tid);
	uint64_t place = detour_find_place(detour->tid, &memory);
	if (!place || !(detour_contains(&memory, place) ||
			tracer_poke(detour->tid, place, detour_code, DETOUR_BYTES)))
		return DETOUR_NO_CODE;
	if (!detour_write_stack(detour->tid, detour->plan.frame_address, &detour->plan.frame,
				sizeof(detour->plan.frame)))
		return DETOUR_NO_STACK;
	struct user_regs_struct user = detour_plan_registers(&detour->plan, place);
	return tracer_set_registers(detour->tid, &user) ? DETOUR_TAKEN : DETOUR_NO_CODE;
}
