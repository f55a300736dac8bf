// An ELF file, of which every function is planned, emitted and rewritten. No change may leave the
// file's code, meet another or cross a page, and each jump must lead into the region.
#include <assert.h>

#include "cli/list.h"
#include "instrument/emit.h"
#include "instrument/rewrite.h"
#include "symbolize/x86_64/regs.h"
#include "tests/fuzz/fuzz.h"

#define BASE ((uint64_t)-MIB * 64)

static void check_patch(const struct plan *plan, const struct patch *patch, bool with_traps)
{
	assert(patch->region.len <= plan_region_bytes(plan, with_traps));
	uint64_t end = 0;
	vec_each(change, &patch->changes) {
		uint64_t vaddr = BASE + (uint64_t)change->offset;
		struct cursor code = image_at_vaddr(module_image(plan->module), vaddr);
		assert(vaddr >= end && code.size >= change->size);
		assert(memcmp(code.bytes, change->before, change->size) == 0);
		end = vaddr + change->size;
		assert(vaddr / PAGE_BYTES == (end - 1) / PAGE_BYTES);
		struct cursor jump = cursor_over(change->after + 1, 4);
		uint64_t target = end + (uint64_t)cursor_signed(&jump, 4) - BASE;
		assert(change->after[0] != 0xe9 || (target >= patch_head(patch)->region.stub_size &&
						    target < patch_head(patch)->region.places));
	}
}

static void plan_and_emit(struct module *module, const struct trace_options *options)
{
	struct error err;
	scoped(chooser_fini) struct chooser chooser;
	chooser_init(&chooser, options);
	scoped(plan_fini) struct plan plan = { .is_for_rewriting = options->with_traps };
	plan_alone(&plan, &chooser, module);
	scoped(patch_fini) struct patch patch;
	if (plan_emit(&plan, BASE, offsetof(struct stub_head, own), options->with_traps, &patch))
		check_patch(&plan, &patch, options->with_traps);
	scoped_fd copy = open_bytes(NULL, 0);
	if (plan.is_for_rewriting && rewrite_check(module_image(module), "input", &err))
		rewrite_write(&(struct rewrite_request){ &plan, options, "psamp",
							 &(struct string_list){ 0 } },
			      copy, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	scoped_fd fd = open_bytes(bytes, size);
	scoped_free char *path = must_format("/proc/self/fd/%d", fd);
	struct module_cache *cache = module_cache_new(&(struct debug_options){ 0 });
	struct module *module = module_open(cache, path, &(struct error){ 0 });
	const char *patterns[] = { ".", "0x" };
	if (module)
		plan_and_emit(module, &(struct trace_options){ { patterns, 2, 2 },
							       .with_traps = size % 2 });
	module_release(module);
	module_cache_free(cache);
	return 0;
}
