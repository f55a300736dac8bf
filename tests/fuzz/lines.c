// Text that the target controls: /proc files, perf maps and the names of functions.
#include "core/short_name.h"
#include "report/text/frame_text.h"
#include "sampler/proc/procfs.h"
#include "symbolize/elf/maps.h"
#include "symbolize/names/perf_map.h"
#include "symbolize/x86_64/syscall.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	scoped_free char *text = must_format("%.*s", (int)size, size ? (const char *)bytes : "");
	scoped_text out = { 0 };
	task_stat_parse(text, &(struct task_stat){ 0 });
	call_parse(text, &(struct call){ 0 }, &(struct regs){ 0 });
	procfs_number(text, "Tgid:", 10);
	short_name(&out, text);
	text_printable_cut(&out, text, 20);

	scoped_fd fd = open_bytes(bytes, size);
	scoped(perf_map_fini) struct perf_map map = { 0 };
	perf_map_update(&map, fd);
	perf_map_find(&map, 0x1010);

	scoped_vec struct mappings mappings = { 0 };
	maps_parse(text, &mappings);
	maps_find(&mappings, 0x1010);
	return 0;
}
