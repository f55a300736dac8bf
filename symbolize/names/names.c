// A module's names: which symbol tables and DWARF to use, and what to call an address.
#include <inttypes.h>
#include <sys/stat.h>

#include "core/fd_budget.h"
#include "core/io.h"
#include "core/thread.h"
#include "symbolize/elf/inflate.h"
#include "symbolize/elf/module_internal.h"
#include "symbolize/names/demangle.h"
#include "symbolize/names/lines.h"

// How often a run of lookups checks that the files are still the same.
#define RECHECK_NS (2 * MILLISECOND)
// The namer holds a module for less, unless it is reading a large file's DWARF.
#define MAX_LOCK_WAIT_NS (2 * MILLISECOND)

static struct debug_query query_for(const struct module *module,
				    const struct debug_options *options)
{
	return (struct debug_query){ options,	    module->path,    module->build_id,
				     module->image, module->root_fd, NULL };
}

static void find_debug_file(struct module *module, bool download, struct debug_answer *answer)
{
	struct debug_options options = *module->options;
	options.debuginfod = download;
	struct debug_query query = query_for(module, &options);
	debug_file_find(&query, answer);
	if (answer->problem.text[0])
		module_add_problem(module, download ? "debuginfod" : "debug-file-refused", "%s",
				   answer->problem.text);
}

static const char *choose_symbols(struct module *module)
{
	const struct image *image = module->image;
	if (!image || !image_section(image, ".debug_info"))
		find_debug_file(module, false, &module->debug);
	module->symbols_are_full = true;
	if (image && symtab_init_full(&module->symbols, image))
		return "symtab";
	if (module->debug.image && symtab_init_full(&module->symbols, module->debug.image))
		return module->debug.source;
	module->symbols_are_full = false;
	if (!image)
		return "none";
	bool dynamic = symtab_init_dynamic(&module->symbols, image);
	module->mini_image = inflate_mini_debug_info(image);
	if (module->mini_image && symtab_init_full(&module->mini_symbols, module->mini_image))
		return "minidebuginfo";
	if (image_section(image, ".symtab") || image_section(image, ".gnu_debugdata") ||
	    (image->header.e_shoff && !image->section_count))
		module_add_problem(module, "corrupt-module", "%s: its symbols are damaged",
				   module->path);
	return module->own.reader ? module->own.reader->word : dynamic ? "dynsym" : "none";
}

void module_load_symbols(struct module *module)
{
	if (module->symbols_loaded)
		return;
	pthread_mutex_lock(&module->symbols_lock);
	if (!module->symbols_loaded)
		module->source = module_is_jit(module) ? "none" : choose_symbols(module);
	module->symbols_loaded = true;
	pthread_mutex_unlock(&module->symbols_lock);
}

// A symbol with no size reaches to the end of its unwind entry or, in a table that lists every
// function, to the next symbol. Anything more would put its name on other functions.
static bool find_in(const struct module *module, const struct symtab *table, bool full,
		    uint64_t vaddr, struct symbol *found)
{
	if (!symtab_find(table, vaddr, found))
		return false;
	struct fde fde;
	if (found->size || found->start == vaddr)
		return true;
	return eh_frame_find(&module->eh_frame, vaddr, &fde) ? found->start >= fde.start
							     : full && vaddr - found->start < KIB;
}

bool module_symbol(struct module *module, uint64_t vaddr, struct symbol *found)
{
	if (module->own.reader && module->own.reader->find_symbol(module->own.tables, vaddr, found))
		return true;
	module_load_symbols(module);
	return find_in(module, &module->symbols, module->symbols_are_full, vaddr, found) ||
	       find_in(module, &module->mini_symbols, false, vaddr, found);
}

struct code_range module_function_range(struct module *module, uint64_t vaddr)
{
	struct fde fde;
	struct symbol symbol;
	if (eh_frame_find(&module->eh_frame, vaddr, &fde))
		return (struct code_range){ fde.start, fde.end };
	if (module_symbol(module, vaddr, &symbol))
		return (struct code_range){ symbol.start, symbol.start + symbol.size };
	return (struct code_range){ vaddr, vaddr };
}

uint64_t module_function_start(struct module *module, uint64_t vaddr)
{
	return module_function_range(module, vaddr).start;
}

static const struct image *dwarf_image(const struct module *module)
{
	const struct image *images[] = { module->image, module->debug.image,
					 module->downloaded.image };
	for (size_t i = 0; i < ARRAY_SIZE(images); i++)
		if (images[i] && (image_section(images[i], ".debug_info") ||
				  image_section(images[i], ".zdebug_info")))
			return images[i];
	return NULL;
}

static void add_unreadable_dwarf(struct module *module)
{
	module_add_problem(module, "corrupt-module",
			   "%s: its DWARF cannot be read, so it has no files or lines",
			   module->path);
}

static void load_names(struct module *module)
{
	module->names_loaded = true;
	module_load_symbols(module);
	if (module->options->debuginfod && !dwarf_image(module) && !module_is_jit(module))
		find_debug_file(module, true, &module->downloaded);
	if (module->downloaded.image &&
	    symtab_init_full(&module->downloaded_symbols, module->downloaded.image))
		module->source = module->downloaded.source;
	const struct image *image = dwarf_image(module);
	if (!image || module->options->no_lines)
		return;
	struct debug_query query = query_for(module, module->options);
	module->lines = lines_open(image, &query);
	if (!module->lines)
		add_unreadable_dwarf(module);
}

static void *read_ahead(void *argument)
{
	struct module *module = argument;
	pthread_mutex_lock(&module->names_lock);
	if (!module->names_loaded && !module->changed)
		load_names(module);
	pthread_mutex_unlock(&module->names_lock);
	return NULL;
}

void module_read_ahead(struct module *module)
{
	// A module with tables of its own, such as Go's, may never need its DWARF.
	if (module->own.reader || pthread_mutex_trylock(&module->names_lock) != 0)
		return;
	module_load_symbols(module);
	const struct image *image = module->names_loaded ? NULL : dwarf_image(module);
	pthread_mutex_unlock(&module->names_lock);
	module->must_join_reader = image && image_has_compressed_sections(image) &&
				   thread_create(&module->reader, NULL, read_ahead, module) == 0;
	module->is_read_ahead = module->must_join_reader;
}

bool module_borrow_lines(struct module *module, struct lines **lines)
{
	// The reader does only what would be done here.
	if (module->must_join_reader)
		pthread_join(module->reader, NULL);
	module->must_join_reader = false;
	struct timespec deadline = timespec_of(clock_ns(CLOCK_REALTIME) + MAX_LOCK_WAIT_NS);
	if (pthread_mutex_timedlock(&module->names_lock, &deadline) != 0)
		return false;
	module_load_symbols(module);
	if (!module->names_loaded && !module->changed && dwarf_image(module))
		load_names(module);
	*lines = module->changed ? NULL : module->lines;
	return true;
}

void module_return_lines(struct module *module)
{
	pthread_mutex_unlock(&module->names_lock);
}

void module_free_names(struct module *module)
{
	lines_free(module->lines);
	symtab_fini(&module->symbols);
	symtab_fini(&module->mini_symbols);
	symtab_fini(&module->downloaded_symbols);
	image_free(module->mini_image);
	image_free(module->debug.image);
	image_free(module->downloaded.image);
	perf_map_fini(&module->perf_map);
	fd_drop(&module->perf_map_fd);
}

// /tmp is anyone's to write, so the file must belong to the target's user or to root.
// Nothing removes it, so it may be that of an earlier process with the same pid.
static void update_perf_map(struct module *module, bool reopen)
{
	char path[48];
	format_array(path, "/tmp/perf-%d.map", module->process.pid);
	// It stays open, since its process may remove it.
	int fd = reopen || module->perf_map_fd < 0
			 ? open_regular_in_root(module->root_fd,
						path + (module->root_is_tmp ? strlen("/tmp") : 0))
			 : -1;
	if (fd >= 0) {
		fd_drop(&module->perf_map_fd);
		module->perf_map_fd = fd;
	}
	struct stat st;
	if (fstat(module->perf_map_fd, &st) < 0 || (st.st_uid && st.st_uid != module->process.uid))
		return;
	if (st.st_mtim.tv_sec < module->process.started - 1) {
		module_add_problem(module, "stale-perf-map",
				   "%s is older than the process, so its names are not used", path);
		fd_drop(&module->perf_map_fd);
		return;
	}
	perf_map_update(&module->perf_map, module->perf_map_fd);
	module->source = "perf-map";
	if (module->perf_map.bad_lines)
		module_add_problem(
			module, "corrupt-module",
			"%s has lines that are not \"START SIZE name\"; they were skipped", path);
	if (!fd_may_keep(module->perf_map_fd))
		fd_drop(&module->perf_map_fd);
}

static void recheck_files(struct module *module)
{
	if (now_ns() - module->checked_ns < RECHECK_NS)
		return;
	if (module_is_jit(module))
		update_perf_map(module, false);
	module->changed |= (module->image && image_changed(module->image)) ||
			   (module->symbols_loaded && module->debug.image &&
			    image_changed(module->debug.image));
	if (module->changed)
		module_add_problem(
			module, "module-changed",
			"%s was overwritten while in use; later addresses in it have no names",
			module->path);
	module->checked_ns = now_ns();
}

// The symbol that a PLT stub jumps to, from the relocation of the slot that it reads.
static const char *plt_target(const struct image *image, uint64_t vaddr)
{
	static const char *const stubs[] = { ".plt", ".plt.sec", ".plt.got" }, *const tables[] = {
		".rela.plt", ".rela.dyn"
	};
	uint64_t slot = 0;
	for (size_t i = 0; i < ARRAY_SIZE(stubs); i++) {
		const Elf64_Shdr *section = image_section(image, stubs[i]);
		if (!section || vaddr - section->sh_addr >= section->sh_size)
			continue;
		size_t size = section->sh_entsize == 8 ? 8 : 16;
		uint64_t start = vaddr - (vaddr - section->sh_addr) % size;
		struct cursor code = image_at_vaddr(image, start);
		const uint8_t *jump =
			code.size < size ? NULL : memmem(code.bytes, size, "\xff\x25", 2);
		if (!jump)
			return NULL;
		code.offset = (size_t)(jump - code.bytes) + 2;
		slot = (uint64_t)cursor_signed(&code, 4);
		slot += start + code.offset;
	}
	for (size_t i = 0; slot && i < ARRAY_SIZE(tables); i++) {
		struct cursor relocations =
			image_section_bytes(image, image_section(image, tables[i]));
		for (const uint8_t *next; (next = cursor_take(&relocations, sizeof(Elf64_Rela)));) {
			Elf64_Rela relocation;
			memcpy(&relocation, next, sizeof(relocation));
			if (relocation.r_offset != slot)
				continue;
			struct cursor symbols, names;
			image_dynamic_symbols(image, &symbols, &names);
			symbols.offset = ELF64_R_SYM(relocation.r_info) * sizeof(Elf64_Sym);
			names.offset = cursor_unsigned(&symbols, 4);
			return names.offset ? cursor_string(&names) : NULL;
		}
	}
	return NULL;
}

static void add_function_name(struct text *out, struct module *module, uint64_t vaddr,
			      const char *dwarf_name)
{
	struct symbol symbol;
	bool readable = !module->changed;
	const char *stub = readable && module->image ? plt_target(module->image, vaddr) : NULL;
	if (stub) {
		demangle_into(out, stub);
		text_add(out, "@plt");
	} else if (readable &&
		   (find_in(module, &module->downloaded_symbols, true, vaddr, &symbol) ||
		    module_symbol(module, vaddr, &symbol))) {
		demangle_into(out, symbol.name);
	} else if (dwarf_name) {
		demangle_into(out, dwarf_name);
	} else {
		text_printf(out, "%s+0x%" PRIx64, path_base(module->path),
			    readable ? module_function_start(module, vaddr) : vaddr);
	}
}

static void name_native(struct module *module, uint64_t vaddr, struct strings *strings,
			struct name_list *names)
{
	scoped_vec struct source_frames frames = { 0 };
	if (!module->names_loaded && !module->changed)
		load_names(module);
	if (module->lines && !module->changed) {
		lines_find(module->lines, vaddr, &frames);
		if (lines_flaws(module->lines).unreadable)
			add_unreadable_dwarf(module);
		if (lines_flaws(module->lines).damaged_line_table)
			module_add_problem(module, "corrupt-module",
					   "%s: a table of its source lines is damaged",
					   module->path);
		if (lines_flaws(module->lines).missing_shared_file)
			module_add_problem(
				module, "missing-dwz",
				"%s: the file that dwz made for it is missing or of another build, so some inlined frames have no name",
				module->path);
		if (lines_flaws(module->lines).missing_split_unit)
			module_add_problem(
				module, "missing-dwo",
				"%s: a .dwo file is missing, so some inlined frames are not shown",
				module->path);
	}
	vec_extend(&frames, 1);
	scoped_text function = { 0 };
	vec_each(frame, &frames) {
		text_truncate(&function, 0);
		if (frame == frames.at)
			add_function_name(&function, module, vaddr, frame->function);
		else
			demangle_into(&function, frame->function ? frame->function : "[inlined]");
		vec_push(names, {
					.depth = (int64_t)names->len,
					.kind = frame == frames.at ? FRAME_NATIVE : FRAME_INLINE,
					.function = strings_intern(strings, function.at),
					.file = strings_intern(strings, frame->file),
					.line = frame->line > 0 ? frame->line : UNKNOWN,
				});
	}
}

static void drop_lines(struct name_list *names)
{
	names->len = 1;
	names->at[0].file = NULL;
	names->at[0].line = UNKNOWN;
}

void module_name_address(struct module *module, uint64_t vaddr, struct strings *strings,
			 struct name_list *names)
{
	names->len = 0;
	pthread_mutex_lock(&module->names_lock);
	recheck_files(module);
	if (module_is_jit(module)) {
		const char *name = perf_map_find(&module->perf_map, vaddr);
		vec_push(names, { .kind = FRAME_JIT,
				  .function = strings_intern(strings, name ? name : module->path),
				  .line = UNKNOWN });
	} else if (module->own.reader && !module->changed &&
		   module->own.reader->add_names(module->own.tables, vaddr, strings, names)) {
		module_load_symbols(module);
		if (module->options->no_lines)
			drop_lines(names);
	} else {
		name_native(module, vaddr, strings, names);
	}
	pthread_mutex_unlock(&module->names_lock);
}

bool module_may_name_later(const struct module *module, const struct name_list *names)
{
	return module_is_jit(module) && same_string(names->at[0].function, module->path);
}

void module_reread_names(struct module *module)
{
	pthread_mutex_lock(&module->names_lock);
	update_perf_map(module, true);
	pthread_mutex_unlock(&module->names_lock);
}
