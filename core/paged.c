#include "core/paged.h"

#include "core/io.h"

#define BYTES_PER_PAGE (16 * KIB)
#define RESIDENT_BYTES (4 * MIB)

// Returns the memory of a page that has made way for this one. If the disk is full there is none,
// and the array simply stays in memory.
static char *take_room(struct paged *array, size_t number)
{
	if (array->resident.len < RESIDENT_BYTES / BYTES_PER_PAGE)
		return NULL;
	if (!array->scratch_fd.len)
		vec_push(&array->scratch_fd, open_scratch());
	size_t *leaving = &array->resident.at[array->next_to_go++ % array->resident.len];
	char *room = array->pages.at[*leaving];
	if (!write_at(array->scratch_fd.at[0], room, BYTES_PER_PAGE, *leaving * BYTES_PER_PAGE))
		return NULL;
	array->pages.at[*leaving] = NULL;
	*leaving = number;
	return room;
}

static void load(struct paged *array, size_t number)
{
	char *room = take_room(array, number);
	if (!room) {
		room = must_malloc(BYTES_PER_PAGE);
		vec_push(&array->resident, number);
	}
	size_t got = array->scratch_fd.len ? read_at(array->scratch_fd.at[0], room, BYTES_PER_PAGE,
						     number * BYTES_PER_PAGE)
					   : 0;
	memset(room + got, 0, BYTES_PER_PAGE - got);
	array->pages.at[number] = room;
}

void *paged_at(struct paged *array, size_t index)
{
	assert(index < array->len);
	size_t offset = index * array->item_size, number = offset / BYTES_PER_PAGE;
	if (!*vec_item(&array->pages, number))
		load(array, number);
	return array->pages.at[number] + offset % BYTES_PER_PAGE;
}

void paged_extend(struct paged *array, size_t want)
{
	array->len = MAX(array->len, want);
	vec_extend(&array->pages, array->len * array->item_size / BYTES_PER_PAGE + 1);
}

void paged_fini(struct paged *array)
{
	vec_each(page, &array->pages)
		free(*page);
	vec_each(fd, &array->scratch_fd)
		fd_drop(fd);
	vec_fini(&array->pages);
	vec_fini(&array->resident);
	vec_fini(&array->scratch_fd);
	array->len = 0;
}
