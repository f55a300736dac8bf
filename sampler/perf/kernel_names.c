#include "sampler/perf/kernel_names.h"

#include <fcntl.h>
#include <linux/perf_event.h>

#include "core/io.h"
#include "sampler/perf/perf.h"

#define MAX_LIST_BYTES (64 * MIB)

struct kernel_symbol {
	uint64_t address;
	struct source_site site;
};

struct kernel_symbols {
	bool is_read;
	struct text list;
	VEC(struct kernel_symbol) sorted;
};

static void symbols_fini(void *symbols)
{
	text_fini(&((struct kernel_symbols *)symbols)->list);
	vec_fini(&((struct kernel_symbols *)symbols)->sorted);
}

// Each line is an address, a letter and a name, and then perhaps a module. Addresses that may not
// be known are 0.
static void read_symbols(struct kernel_symbols *symbols, size_t most_bytes)
{
	scoped_fd fd = procfs_open(O_RDONLY, "kallsyms");
	for (ssize_t got; symbols->list.len < most_bytes &&
			  (got = read(fd, text_room(&symbols->list, 64 * KIB), 64 * KIB)) > 0;)
		text_commit(&symbols->list, (size_t)got);
	for (char *rest = symbols->list.at, *line; (line = strsep(&rest, "\n"));) {
		uint64_t address = strtoull(line, &line, 16);
		if (!address || (!starts_with(line, " t ") && !starts_with(line, " T ") &&
				 !starts_with(line, " W ")))
			continue;
		line += strlen(" t ");
		vec_push(&symbols->sorted,
			 { address, { FRAME_KERNEL, .function = strsep(&line, "\t") } });
	}
	vec_sort(&symbols->sorted, compare_leading_u64);
	symbols->is_read = true;
}

const char *kernel_names_refusal(void)
{
	struct perf_source *trial = perf_open(0, SECOND, true);
	bool may_sample = trial && !perf_omits_kernel(trial);
	perf_close(trial);
	if (!may_sample)
		return "perf_event gives no samples in the kernel; that takes root, CAP_PERFMON, or kernel.perf_event_paranoid = 1";
	scoped(symbols_fini) struct kernel_symbols first = { 0 };
	read_symbols(&first, 256 * KIB);
	return first.sorted.len
		       ? NULL
		       : "/proc/kallsyms shows no addresses; that takes root, CAP_SYSLOG, or kernel.kptr_restrict = 0";
}

void kernel_names_find(const struct targets *targets, struct cursor addresses,
		       struct kernel_frames *out)
{
	static const struct part part = { sizeof(struct kernel_symbols), symbols_fini };
	while (cursor_left(&addresses)) {
		uint64_t address = cursor_unsigned(&addresses, 8);
		if (address >= (uint64_t)PERF_CONTEXT_MAX)
			continue;
		struct kernel_symbols *symbols = targets_part(targets, &part);
		if (!symbols->is_read)
			read_symbols(symbols, MAX_LIST_BYTES);
		// A caller's address is that after its call.
		size_t count = vec_count_up_to(&symbols->sorted, address - (out->len > 0));
		if (count)
			vec_push(out,
				 { .address = (uintptr_t)&symbols->sorted.at[count - 1].site });
	}
}
