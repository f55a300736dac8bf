#include "sampler/trace/patient.h"

#include <errno.h>
#include <fcntl.h>

#include "core/io.h"

enum {
	MAX_ENTRIES = DIRECTORY_BYTES / sizeof(struct patched)
};

static size_t read_memory(void *context, uint64_t address, void *buffer, size_t size)
{
	return read_at(((const struct patient *)context)->memory_fd, buffer, size, address);
}

bool patient_init(struct patient *patient, struct process *process, const struct ids *held,
		  bool is_whole, struct error *err)
{
	int tid = *vec_item(held, 0);
	*patient = (struct patient){ process,
				     held,
				     is_whole,
				     .memory = { read_memory, patient },
				     .injection.tid = tid,
				     .memory_fd = procfs_open(O_RDWR, "%d/mem", tid) };
	if (patient->memory_fd < 0)
		return fail(err, errno, "psamp cannot open its memory");
	space_refresh(process->view.space);
	return true;
}

void patient_fini(struct patient *patient)
{
	injection_end(&patient->injection);
	fd_drop(&patient->memory_fd);
}

bool patient_write(const struct patient *patient, uint64_t address, const void *bytes, size_t size)
{
	return write_at(patient->memory_fd, bytes, size, address);
}

void patient_find_positions(struct patient *patient, struct positions *out)
{
	injection_end(&patient->injection);
	out->len = 0;
	if (patient->is_whole)
		positions_find(patient->held, &patient->memory, patient_mappings(patient), out);
}

bool patient_change(const struct patient *patient, uint64_t region,
		    const struct code_change *changes, size_t count, bool back)
{
	bool all = true;
	for (size_t next = 0; next < count;) {
		uint8_t page[PAGE_BYTES];
		uint64_t start = (region + (uint64_t)changes[next].offset) & -(uint64_t)PAGE_BYTES;
		bool is_read = memory_read(&patient->memory, start, page, sizeof(page));
		size_t low = PAGE_BYTES, high = 0;
		for (size_t offset;
		     next < count &&
		     (offset = region + (uint64_t)changes[next].offset - start) < PAGE_BYTES;
		     next++) {
			const struct code_change *change = &changes[next];
			size_t size =
				MIN(MIN(change->size, sizeof(change->after)), PAGE_BYTES - offset);
			if (!is_read ||
			    memcmp(page + offset, back ? change->after : change->before, size) != 0)
				continue;
			memcpy(page + offset, back ? change->before : change->after, size);
			low = MIN(low, offset);
			high = MAX(high, offset + size);
		}
		all &= is_read &&
		       (low >= high || patient_write(patient, start + low, page + low, high - low));
	}
	return all;
}

void directory_read(struct directory *directory, const struct patient *patient, uint64_t arena)
{
	struct patched first = { 0 };
	*directory = (struct directory){ .address = arena - PRIVATE_BYTES };
	memory_read(&patient->memory, directory->address, &first, sizeof(first));
	vec_extend(&directory->entries, MAX(MIN(first.low, MAX_ENTRIES), 1));
	memory_read(&patient->memory, directory->address, directory->entries.at,
		    directory->entries.len * sizeof(first));
	directory->entries.at[0] = (struct patched){ 0 };
}

static bool write_entry(const struct directory *directory, const struct patient *patient,
			size_t index, struct patched entry)
{
	return patient_write(patient, directory->address + index * sizeof(entry), &entry,
			     sizeof(entry));
}

bool directory_add(struct directory *directory, const struct patient *patient, struct patched entry)
{
	size_t index = 1;
	while (index < directory->entries.len && directory->entries.at[index].low)
		index++;
	if (index == MAX_ENTRIES)
		return false;
	vec_extend(&directory->entries, index + 1);
	directory->entries.at[index] = entry;
	return write_entry(directory, patient, index, entry) &&
	       write_entry(directory, patient, 0,
			   (struct patched){ .low = directory->entries.len });
}

void directory_remove(struct directory *directory, struct patient *patient, struct patched *entry)
{
	struct patched old = *entry;
	*entry = (struct patched){ 0 };
	if (write_entry(directory, patient, (size_t)(entry - directory->entries.at), *entry) &&
	    old.region)
		patient_call(patient, munmap, old.region, old.region_bytes);
}

// A program may have put its code on huge pages, so any of the file's first mappings will do.
bool patched_is_loaded(const struct patched *entry, const struct patient *patient)
{
	const struct mappings *mappings = patient_mappings(patient);
	const struct mapping *mapping = maps_find(mappings, entry->low);
	for (int i = 0; mapping && mapping < mappings->at + mappings->len && i < 6;
	     i++, mapping++) {
		if (mapping->inode)
			return mapping->inode == entry->inode;
	}
	return false;
}
