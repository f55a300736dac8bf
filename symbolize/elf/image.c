#include "symbolize/elf/image.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/fd_budget.h"
#include "core/io.h"
#include "symbolize/x86_64/regs.h"

static struct sigaction on_other_bus_errors;

static void replace_lost_page(int signo, siginfo_t *info, void *context)
{
	int saved = errno;
	char *page = (char *)info->si_addr - (uintptr_t)info->si_addr % PAGE_BYTES;
	if (info->si_code != BUS_ADRERR ||
	    mmap(page, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		 -1, 0) == MAP_FAILED) {
		sigaction(signo, &on_other_bus_errors, NULL);
		raise(signo);
	}
	errno = saved;
}

static void guard_against_truncation(void)
{
	sigaction(SIGBUS,
		  &(struct sigaction){ .sa_sigaction = replace_lost_page, .sa_flags = SA_SIGINFO },
		  &on_other_bus_errors);
	sigset_t bus;
	sigemptyset(&bus);
	sigaddset(&bus, SIGBUS);
	pthread_sigmask(SIG_UNBLOCK, &bus, NULL);
}

struct cursor image_range(const struct image *image, uint64_t offset, uint64_t size)
{
	if (offset > image->size || size > image->size - offset)
		return cursor_over(NULL, 0);
	return cursor_over(image->bytes + offset, size);
}

struct cursor image_section_bytes(const struct image *image, const Elf64_Shdr *section)
{
	if (!section || section->sh_type == SHT_NOBITS)
		return cursor_over(NULL, 0);
	return image_range(image, section->sh_offset, section->sh_size);
}

struct cursor image_at_vaddr(const struct image *image, uint64_t vaddr)
{
	for (size_t i = 0; i < image->segment_count; i++) {
		const Elf64_Phdr *segment = &image->segments[i];
		uint64_t into = vaddr - segment->p_vaddr;
		if (segment->p_type == PT_LOAD && into < segment->p_filesz)
			return image_range(image, segment->p_offset + into,
					   segment->p_filesz - into);
	}
	return cursor_over(NULL, 0);
}

const char *image_section_name(const struct image *image, const Elf64_Shdr *section)
{
	if (image->section_names >= image->section_count)
		return NULL;
	struct cursor names = image_section_bytes(image, &image->sections[image->section_names]);
	names.offset = section->sh_name;
	return cursor_string(&names);
}

const Elf64_Shdr *image_section(const struct image *image, const char *name)
{
	for (size_t i = 0; i < image->section_count; i++) {
		const Elf64_Shdr *section = &image->sections[i];
		if (image_section_bytes(image, section).size &&
		    same_string(image_section_name(image, section), name))
			return section;
	}
	return NULL;
}

const Elf64_Phdr *image_segment(const struct image *image, uint32_t type)
{
	for (size_t i = 0; i < image->segment_count; i++)
		if (image->segments[i].p_type == type)
			return &image->segments[i];
	return NULL;
}

// Headers are copied, since a file need not align them and may change later.
static void *copy_headers(const struct image *image, uint64_t offset, size_t *count, size_t size)
{
	struct cursor range = image_range(image, offset, *count * size);
	*count = offset ? range.size / size : 0;
	return *count ? memcpy(must_calloc(*count, size), range.bytes, range.size) : NULL;
}

static void read_notes(struct image *image, struct cursor notes, uint64_t vaddr)
{
	while (cursor_left(&notes)) {
		uint64_t name_size = cursor_unsigned(&notes, 4), size = cursor_unsigned(&notes, 4);
		uint64_t type = cursor_unsigned(&notes, 4);
		const uint8_t *name = cursor_take(&notes, roundup(name_size, 4));
		size_t offset = notes.offset;
		const uint8_t *id = cursor_take(&notes, roundup(size, 4));
		if (!id || !name || name_size != 4 || memcmp(name, "GNU", 4) != 0)
			continue;
		image->has_gnu_abi_tag |= type == NT_GNU_ABI_TAG;
		if (type != NT_GNU_BUILD_ID || size > MAX_BUILD_ID_BYTES || image->build_id_size)
			continue;
		memcpy(image->build_id, id, size);
		image->build_id_size = size;
		image->build_id_vaddr = vaddr ? vaddr + offset : 0;
		for (size_t i = 0; i < size; i++)
			format_to(image->build_id_hex + 2 * i, 3, "%02x", id[i]);
	}
}

static void read_headers(struct image *image)
{
	const Elf64_Ehdr *header = &image->header;
	image->segment_count = header->e_phentsize == sizeof(Elf64_Phdr) ? header->e_phnum : 0;
	image->segments =
		copy_headers(image, header->e_phoff, &image->segment_count, sizeof(Elf64_Phdr));
	image->section_count = header->e_shentsize == sizeof(Elf64_Shdr) ? header->e_shnum : 0;
	image->sections =
		copy_headers(image, header->e_shoff, &image->section_count, sizeof(Elf64_Shdr));
	image->section_names = header->e_shstrndx;

	image->low_vaddr = image_segment(image, PT_LOAD) ? UINT64_MAX : 0;
	for (size_t i = 0; i < image->section_count; i++)
		if (image->sections[i].sh_type == SHT_NOTE)
			read_notes(image, image_section_bytes(image, &image->sections[i]),
				   image->sections[i].sh_addr);
	for (size_t i = 0; i < image->segment_count; i++) {
		const Elf64_Phdr *segment = &image->segments[i];
		if (segment->p_type == PT_NOTE)
			read_notes(image, image_range(image, segment->p_offset, segment->p_filesz),
				   segment->p_vaddr);
		if (segment->p_type != PT_LOAD)
			continue;
		image->low_vaddr = MIN(image->low_vaddr, segment->p_vaddr & -segment->p_align);
		image->high_vaddr = MAX(image->high_vaddr, segment->p_vaddr + segment->p_memsz);
	}
}

static bool map_file(struct image *image, struct error *err)
{
	struct stat st;
	if (fstat(image->fd, &st) < 0)
		return fail(err, errno, "cannot be read");
	if ((uint64_t)st.st_size < image->file_offset + sizeof(Elf64_Ehdr))
		return fail(err, 0, "is not an ELF file");
	image->size = (size_t)st.st_size - image->file_offset;
	image->modified = st.st_mtim;
	image->device = st.st_dev;
	image->inode = st.st_ino;
	void *bytes = mmap(NULL, image->size, PROT_READ, MAP_PRIVATE, image->fd,
			   (off_t)image->file_offset);
	if (bytes == MAP_FAILED)
		return fail(err, errno, "cannot be mapped");
	image->bytes = bytes;
	return true;
}

static bool check_header(struct image *image, struct error *err)
{
	memcpy(&image->header, image->bytes, MIN(sizeof(image->header), image->size));
	if (memcmp(image->header.e_ident, ELFMAG, SELFMAG) != 0)
		return fail(err, 0, "is not an ELF file");
	if (image->header.e_ident[EI_CLASS] != ELFCLASS64 || image->header.e_machine != EM_X86_64)
		return fail(err, 0, "is not a 64-bit x86 file");
	return true;
}

struct image *image_open(int fd, uint64_t file_offset, struct error *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, guard_against_truncation);
	struct image *image = must_calloc(1, sizeof(*image));
	image->fd = fd;
	image->file_offset = file_offset;
	if (!map_file(image, err) || !check_header(image, err)) {
		image_free(image);
		return NULL;
	}
	read_headers(image);
	if (!fd_may_keep(image->fd)) {
		image->path = image_path(image);
		fd_drop(&image->fd);
	}
	return image;
}

struct image *image_adopt(void *mapping, size_t size, struct error *err)
{
	struct image *image = must_malloc(sizeof(*image));
	*image = (struct image){ .fd = -1,
				 .path = must_strdup(""),
				 .is_adopted = true,
				 .bytes = mapping,
				 .size = size };
	if (!check_header(image, err)) {
		image_free(image);
		return NULL;
	}
	read_headers(image);
	return image;
}

char *image_path(const struct image *image)
{
	if (image->path)
		return must_strdup(image->path);
	char link[32], path[PATH_MAX] = "";
	format_array(link, "/proc/self/fd/%d", image->fd);
	return must_strdup(readlink(link, path, sizeof(path) - 1) < 0 ? "" : path);
}

static bool is_image_of(const struct image *image, const struct stat *st)
{
	return st->st_dev == image->device && st->st_ino == image->inode;
}

int image_reopen(const struct image *image)
{
	if (image->fd >= 0)
		return fcntl(image->fd, F_DUPFD_CLOEXEC, 0);
	scoped_fd fd = open_regular(AT_FDCWD, image->path);
	struct stat st;
	return fd >= 0 && fstat(fd, &st) == 0 && is_image_of(image, &st) ? fd_take(&fd) : -1;
}

void image_free(struct image *image)
{
	if (!image)
		return;
	if (image->bytes)
		munmap((void *)image->bytes, image->size);
	fd_drop(&image->fd);
	free(image->path);
	free(image->segments);
	free(image->sections);
	free(image);
}

bool image_changed(const struct image *image)
{
	struct stat st;
	if (image->fd < 0 && (stat(image->path, &st) < 0 || !is_image_of(image, &st)))
		return false;
	if ((image->fd >= 0 && fstat(image->fd, &st) < 0) ||
	    (uint64_t)st.st_size != image->file_offset + image->size)
		return true;
	if (st.st_mtim.tv_sec == image->modified.tv_sec &&
	    st.st_mtim.tv_nsec == image->modified.tv_nsec)
		return false;
	// A file that was only touched still holds the same build id.
	struct cursor id = image_at_vaddr(image, image->build_id_vaddr);
	return !image->build_id_vaddr || id.size < image->build_id_size ||
	       memcmp(id.bytes, image->build_id, image->build_id_size) != 0;
}

static struct cursor at_dynamic_pointer(const struct image *image, uint64_t pointer)
{
	struct cursor range = image_at_vaddr(image, pointer - image->relocated_by);
	return range.size ? range : image_at_vaddr(image, pointer);
}

bool image_is_program(const struct image *image)
{
	const Elf64_Phdr *dynamic = image_segment(image, PT_DYNAMIC);
	if (!dynamic || image->header.e_type == ET_EXEC || image_segment(image, PT_INTERP))
		return true;
	struct cursor tags = image_range(image, dynamic->p_offset, dynamic->p_filesz);
	for (uint64_t tag; (tag = cursor_unsigned(&tags, 8)) != DT_NULL;)
		if (cursor_unsigned(&tags, 8) & DF_1_PIE && tag == DT_FLAGS_1)
			return true;
	return false;
}

void image_dynamic_symbols(const struct image *image, struct cursor *symbols, struct cursor *names)
{
	const Elf64_Shdr *section = image_section(image, ".dynsym");
	*symbols = image_section_bytes(image, section);
	*names = image_section_bytes(image, image_section(image, ".dynstr"));
	const Elf64_Phdr *dynamic = image_segment(image, PT_DYNAMIC);
	if (section || !dynamic)
		return;
	// No tag gives the table's size, but it ends where the next of these tables starts.
	const uint8_t *tables[8];
	size_t count = 0;
	struct cursor tags = image_range(image, dynamic->p_offset, dynamic->p_filesz);
	for (uint64_t tag; (tag = cursor_unsigned(&tags, 8)) != DT_NULL;) {
		struct cursor at = at_dynamic_pointer(image, cursor_unsigned(&tags, 8));
		if (tag == DT_SYMTAB)
			*symbols = at;
		if (tag == DT_STRTAB)
			*names = at;
		bool is_table = tag == DT_STRTAB || tag == DT_HASH || tag == DT_GNU_HASH ||
				tag == DT_VERSYM;
		if (is_table && at.bytes && count < ARRAY_SIZE(tables))
			tables[count++] = at.bytes;
	}
	for (size_t i = 0; i < count; i++)
		if (symbols->bytes && tables[i] > symbols->bytes)
			symbols->size = MIN(symbols->size, (size_t)(tables[i] - symbols->bytes));
}

// The symbols that could have that name are [*first, return value). Without a table, all could.
static uint64_t hash_chain(const struct image *image, const char *name, uint64_t *first)
{
	struct cursor table = image_section_bytes(image, image_section(image, ".gnu.hash"));
	uint64_t buckets = cursor_unsigned(&table, 4), unhashed = cursor_unsigned(&table, 4);
	uint64_t buckets_offset = 16 + 8 * cursor_unsigned(&table, 4);
	*first = 0;
	if (!buckets)
		return UINT32_MAX;
	uint32_t hash = 5381;
	for (; *name; name++)
		hash = hash * 33 + (uint8_t)*name;
	table.offset = buckets_offset + 4 * (hash % buckets);
	uint64_t end = *first = cursor_unsigned(&table, 4);
	table.offset = buckets_offset + 4 * (buckets + end - unhashed);
	for (bool more = end >= unhashed; more && !table.failed; end++)
		more = !(cursor_unsigned(&table, 4) & 1);
	return end;
}

uint64_t image_exported_symbol(const struct image *image, const char *name)
{
	struct cursor symbols, names;
	image_dynamic_symbols(image, &symbols, &names);
	uint64_t next, end = hash_chain(image, name, &next);
	for (; next < MIN(end, symbols.size / sizeof(Elf64_Sym)); next++) {
		Elf64_Sym symbol;
		memcpy(&symbol, symbols.bytes + next * sizeof(symbol), sizeof(symbol));
		struct cursor at = { names.bytes, names.size, symbol.st_name, false };
		if (symbol.st_shndx != SHN_UNDEF && same_string(cursor_string(&at), name))
			return symbol.st_value;
	}
	return 0;
}

void image_forget(struct cursor range)
{
	size_t skip = (uintptr_t)range.bytes % PAGE_BYTES;
	if (range.size >= MIB)
		madvise((void *)(range.bytes - skip), range.size, MADV_DONTNEED);
}
