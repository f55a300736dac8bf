#include "symbolize/runtimes/sites.h"

// A pointer leaves its top 16 bits free, and a line needs 31.
static uint64_t key_of(const char *string, uint64_t bits)
{
	return (uintptr_t)string | bits << 48;
}

const struct source_site *source_sites_find(const struct source_sites *sites,
					    struct source_site site)
{
	return map_get_pointer(&sites->by_place, key_of(site.function, (uint64_t)site.line),
			       key_of(site.file, (uint64_t)site.line >> 16));
}

const struct source_site *source_sites_add(struct source_sites *sites, struct source_site site)
{
	struct source_site *added = memcpy(must_malloc(sizeof(site)), &site, sizeof(site));
	map_put_pointer(&sites->by_place, key_of(site.function, (uint64_t)site.line),
			key_of(site.file, (uint64_t)site.line >> 16), added);
	vec_push(&sites->owned, added);
	return added;
}

static void source_sites_fini(void *state)
{
	struct source_sites *sites = state;
	vec_each(site, &sites->owned)
		free(*site);
	vec_fini(&sites->owned);
	map_fini(&sites->by_place);
	strings_fini(&sites->strings);
}

struct source_sites *source_sites_of(const struct process_view *process)
{
	static const struct part part = { sizeof(struct source_sites), source_sites_fini };
	return part_of(&process->context->parts, &part);
}
