#include "gpu/shim/exports.h"

#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "gpu/shim/forks.h"

struct search {
	const char *name;
	bool has_begun;
	struct found_export *found;
	unsigned long long known_as_of;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// The loader has made most of these addresses absolute, but not in a section that is read-only.
static const void *table_of(const struct dl_phdr_info *library, const Elf64_Dyn *entry, int64_t tag)
{
	while (entry->d_tag != DT_NULL && entry->d_tag != tag)
		entry++;
	uint64_t address = entry->d_un.d_ptr;
	return entry->d_tag == DT_NULL
		       ? NULL
		       : (void *)(address < library->dlpi_addr ? address + library->dlpi_addr
							       : address);
}

// The symbols that may have that name: one chain of the GNU table, or all of the older one.
static void candidates(const uint32_t *gnu, const uint32_t *old, const char *name, uint32_t *first,
		       uint32_t *end)
{
	*first = 0;
	*end = !gnu && old ? old[1] : 0;
	if (!gnu || !gnu[0])
		return;
	uint32_t hash = 5381;
	for (; *name; name++)
		hash = 33 * hash + (unsigned char)*name;
	const uint32_t *buckets = gnu + 4 + 2 * (size_t)gnu[2], *chains = buckets + gnu[0];
	*first = *end = buckets[hash % gnu[0]];
	while (*first && !(chains[(*end)++ - gnu[1]] & 1))
		continue;
}

static void *find_in(const struct dl_phdr_info *library, const Elf64_Dyn *dynamic, const char *name)
{
	const Elf64_Sym *symbols = table_of(library, dynamic, DT_SYMTAB);
	const char *names = table_of(library, dynamic, DT_STRTAB);
	uint32_t index, end;
	candidates(table_of(library, dynamic, DT_GNU_HASH), table_of(library, dynamic, DT_HASH),
		   name, &index, &end);
	for (; symbols && names && index < end; index++) {
		const Elf64_Sym *symbol = &symbols[index];
		if (symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
		    strcmp(names + symbol->st_name, name) == 0)
			return (void *)(library->dlpi_addr + symbol->st_value);
	}
	return NULL;
}

static int visit(struct dl_phdr_info *library, size_t size, void *context)
{
	struct search *search = context;
	search->found->as_of = library->dlpi_adds + library->dlpi_subs;
	if (search->found->as_of == search->known_as_of)
		return true;
	const Elf64_Dyn *dynamic = NULL;
	for (size_t i = 0; i < library->dlpi_phnum; i++)
		if (library->dlpi_phdr[i].p_type == PT_DYNAMIC)
			dynamic =
				(const void *)(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr);
	search->found->function =
		search->has_begun && dynamic ? find_in(library, dynamic, search->name) : NULL;
	search->has_begun |= dynamic == _DYNAMIC;
	return search->found->function != NULL;
}

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

// The list of libraries has a lock too, which a child would inherit held if it forked meanwhile.
static void *find(struct search search)
{
	static atomic_flag watches_forks = ATOMIC_FLAG_INIT;
	if (!atomic_flag_test_and_set(&watches_forks))
		watch_forks(take_lock, drop_lock, drop_lock);
	take_lock();
	dl_iterate_phdr(visit, &search);
	drop_lock();
	return search.found->function;
}

void *export_after_shim(const char *name, struct found_export *known)
{
	return find((struct search){ name, false, known, known->as_of });
}

void *export_anywhere(const char *name)
{
	return find((struct search){ name, true, &(struct found_export){ 0 }, 0 });
}
