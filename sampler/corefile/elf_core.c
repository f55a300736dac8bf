#include "sampler/corefile/elf_core.h"

#include <elf.h>

#include "core/cursor.h"
#include "core/io.h"

#define MAX_FILE_NOTE_BYTES (64 * MIB)
#define MAX_OFFSET ((uint64_t)1 << 56)
#define WHOLE_CORE_ADVICE                                                                          \
	"copy it again, or write it with `ulimit -c unlimited` and enough room on the disk"

static bool read_exactly(const struct elf_core *core, void *buffer, size_t size, uint64_t offset)
{
	return offset < MAX_OFFSET && read_at(core->fd, buffer, size, offset) == size;
}

static bool check_header(const Elf64_Ehdr *header, size_t size, const char *name, struct error *err)
{
	if (!size)
		return fail(err, 0, "%s is empty; " WHOLE_CORE_ADVICE, name);
	if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
		return fail(err, 0, "%s is not a core file; %s", name,
			    starts_with((const char *)header->e_ident, "PK")
				    ? "to read a recording, use `psamp report`"
			    : starts_with((const char *)header->e_ident, "ProblemType:")
				    ? "`apport-unpack` takes the core out of it"
				    : "give one from the kernel, gcore or `coredumpctl dump`");
	if (size < sizeof(*header))
		return fail(err, 0, "%s is cut short within its header; " WHOLE_CORE_ADVICE, name);
	bool is_little = header->e_ident[EI_DATA] == ELFDATA2LSB;
	if (is_little && header->e_type != ET_CORE)
		return fail(err, 0,
			    "%s is a program or a library, and not a core file; give it as in "
			    "`psamp dump CORE --exe PROGRAM`",
			    name);
	if (!is_little || header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != EM_X86_64)
		return fail(err, 0,
			    "%s is from %s, and psamp reads only those of 64-bit x86; use gdb",
			    name,
			    header->e_machine == EM_386	      ? "a 32-bit x86 program"
			    : header->e_machine == EM_AARCH64 ? "a 64-bit Arm machine"
							      : "another kind of machine");
	return true;
}

// A count and a page size, that many ranges, and then their paths.
static void read_file_note(struct elf_core *core, uint64_t offset, size_t size)
{
	if (core->file_note.len || size > MAX_FILE_NOTE_BYTES)
		return;
	text_commit(&core->file_note,
		    read_at(core->fd, text_room(&core->file_note, size), size, offset));
	struct cursor ranges = cursor_over(core->file_note.at, core->file_note.len);
	uint64_t count = cursor_unsigned(&ranges, 8), page_bytes = cursor_unsigned(&ranges, 8);
	if (count > cursor_left(&ranges) / (3 * sizeof(uint64_t)))
		return;
	struct cursor paths = ranges;
	paths.offset += count * 3 * sizeof(uint64_t);
	for (const char *path; count-- && (path = cursor_string(&paths));) {
		struct core_file_range range = { .path = path };
		range.start = cursor_unsigned(&ranges, 8);
		range.end = cursor_unsigned(&ranges, 8);
		range.offset = cursor_unsigned(&ranges, 8) * page_bytes;
		if (range.start < range.end && range.offset < MAX_OFFSET)
			vec_push(&core->files, range);
	}
	vec_sort(&core->files, compare_leading_u64);
}

static void read_auxv(struct elf_core *core, uint64_t offset, size_t size)
{
	Elf64_auxv_t entries[64] = { 0 };
	read_at(core->fd, entries, MIN(size, sizeof(entries)), offset);
	for (const Elf64_auxv_t *entry = entries; entry < entries + ARRAY_SIZE(entries); entry++) {
		if (entry->a_type == AT_SYSINFO_EHDR)
			core->vdso = entry->a_un.a_val;
		else if (entry->a_type == AT_PHDR)
			core->program_headers = entry->a_un.a_val;
	}
}

static void read_thread(struct elf_core *core, uint64_t offset)
{
	struct elf_prstatus status;
	if (!read_exactly(core, &status, sizeof(status), offset) || status.pr_pid <= 0)
		return;
	struct user_regs_struct user;
	memcpy(&user, status.pr_reg, sizeof(user));
	vec_push(&core->threads, { .tid = status.pr_pid });
	stopped_regs_decode(&user, &vec_last(&core->threads).stop);
}

static void read_notes(struct elf_core *core, uint64_t offset, uint64_t end)
{
	struct {
		Elf64_Nhdr header;
		char owner[8];
	} note;
	while (offset < end && read_exactly(core, &note, sizeof(note), offset) &&
	       note.header.n_namesz) {
		uint32_t type = memcmp(note.owner, "CORE", 5) == 0 ? note.header.n_type : 0;
		size_t size = note.header.n_descsz;
		offset += sizeof(note.header) + roundup((uint64_t)note.header.n_namesz, 4);
		if (type == NT_PRSTATUS && size == sizeof(struct elf_prstatus))
			read_thread(core, offset);
		else if (type == NT_PRPSINFO && size == sizeof(core->process))
			read_exactly(core, &core->process, size, offset);
		else if (type == NT_SIGINFO && size == sizeof(core->signal) &&
			 core->threads.len == 1)
			read_exactly(core, &core->signal, size, offset);
		else if (type == NT_AUXV)
			read_auxv(core, offset, size);
		else if (type == NT_FILE)
			read_file_note(core, offset, size);
		offset += roundup(size, 4);
	}
}

// Returns whether all of its headers and notes are there.
static bool read_segments(struct elf_core *core, const Elf64_Ehdr *header)
{
	Elf64_Shdr more = { .sh_info = header->e_phnum };
	// The real count is at the very end. Where that is cut off, the notes follow the headers.
	Elf64_Phdr segment;
	if (header->e_phnum == PN_XNUM &&
	    !read_exactly(core, &more, sizeof(more), header->e_shoff) &&
	    read_exactly(core, &segment, sizeof(segment), header->e_phoff))
		more.sh_info = (uint32_t)((segment.p_offset - header->e_phoff) / sizeof(segment));
	uint64_t notes_end = 0;
	for (uint64_t i = 0; i < more.sh_info; i++) {
		if (!read_exactly(core, &segment, sizeof(segment),
				  header->e_phoff + i * sizeof(segment)))
			return false;
		if (segment.p_offset >= MAX_OFFSET || segment.p_filesz >= MAX_OFFSET)
			continue;
		uint64_t end = segment.p_offset + segment.p_filesz;
		core->whole_size = MAX(core->whole_size, segment.p_filesz ? end : 0);
		if (segment.p_type == PT_NOTE && segment.p_offset >= notes_end)
			read_notes(core, segment.p_offset, notes_end = end);
		if (segment.p_type == PT_LOAD &&
		    segment.p_vaddr + segment.p_memsz > segment.p_vaddr)
			vec_push(&core->segments,
				 { segment.p_vaddr, segment.p_vaddr + segment.p_memsz,
				   segment.p_offset, MIN(segment.p_filesz, segment.p_memsz),
				   segment.p_flags & PF_W, segment.p_flags & PF_X });
	}
	vec_sort(&core->segments, compare_leading_u64);
	return notes_end <= core->size;
}

bool elf_core_open(struct elf_core *core, int fd, const char *name, struct error *err)
{
	*core = (struct elf_core){ .fd = fd, .size = (uint64_t)MAX(lseek(fd, 0, SEEK_END), 0) };
	Elf64_Ehdr header = { 0 };
	if (!check_header(&header, read_at(fd, &header, sizeof(header), 0), name, err))
		return false;
	if (!read_segments(core, &header))
		return fail(err, 0,
			    "%s is cut short before its list of threads ends; " WHOLE_CORE_ADVICE,
			    name);
	return (core->threads.len && core->process.pr_pid > 0) ||
	       fail(err, 0,
		    "%s lists no process and threads, so it is damaged, or not the core of a Linux process; use gdb",
		    name);
}

void elf_core_fini(struct elf_core *core)
{
	fd_drop(&core->fd);
	vec_fini(&core->segments);
	vec_fini(&core->files);
	vec_fini(&core->threads);
	text_fini(&core->file_note);
}

const struct core_segment *elf_core_segment(const struct elf_core *core, uint64_t address)
{
	size_t count = vec_count_up_to(&core->segments, address);
	return count && address < core->segments.at[count - 1].end ? &core->segments.at[count - 1]
								   : NULL;
}

size_t elf_core_read(struct elf_core *core, uint64_t address, void *buffer, size_t size)
{
	const struct core_segment *segment = elf_core_segment(core, address);
	uint64_t within = segment ? address - segment->start : 0;
	if (!segment || within >= segment->dumped)
		return 0;
	size = MIN(size, segment->dumped - within);
	size_t got = read_at(core->fd, buffer, size, segment->offset + within);
	core->missed_memory |= got < size;
	return got;
}
