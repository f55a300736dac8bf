#include "symbolize/names/line_program.h"

#include <dwarf.h>

#include "core/vec.h"

enum {
	ROWS_PER_RUN = 128
};

struct row {
	uint64_t vaddr;
	uint32_t file, line;
	bool ends_sequence;
};

static const struct row first_row = { .file = 1, .line = 1 };

// Rows that follow each other in the program, and whose addresses do not fall.
struct run {
	uint64_t first_vaddr, last_vaddr;
	uint64_t reach; // the highest last_vaddr of this run and those sorted before it
	struct row first;
	size_t offset; // of the instruction after the first row
	size_t rows;
};

struct file {
	const char *name;
	uint64_t folder;
	char *path; // made on demand
};

struct files {
	struct file *at;
	size_t len, cap;
};

// What an opcode of one byte does.
struct advance {
	bool writes_row;
	uint8_t address;
	int16_t line;
};

struct line_program {
	const char *unit_folder;
	struct files folders, files;
	struct cursor code;
	uint8_t instruction_size, first_special;
	const uint8_t *operand_counts; // of the opcodes from 1
	struct advance advances[256];
	VEC(struct run) runs;
};

static inline int64_t read_sleb(struct cursor *in)
{
	size_t start = in->offset;
	uint64_t value = cursor_uleb(in);
	size_t bits = 7 * (in->offset - start);
	uint64_t sign = bits && bits < 64 ? (uint64_t)1 << (bits - 1) : 0;
	return (int64_t)((value ^ sign) - sign);
}

static inline struct cursor take_part(struct cursor *in, uint64_t size)
{
	const uint8_t *bytes = cursor_take(in, size);
	return (struct cursor){ bytes, bytes ? size : 0, .failed = !bytes };
}

struct field {
	const char *string;
	uint64_t number;
};

static struct field read_field(struct cursor *in, uint64_t form, size_t offset_size,
			       const struct line_sections *sections)
{
	struct cursor strings = form == DW_FORM_strp ? sections->str : sections->line_str;
	switch (form) {
	case DW_FORM_string:
		return (struct field){ .string = cursor_string(in) };
	case DW_FORM_strp:
	case DW_FORM_line_strp:
		strings.offset = cursor_unsigned(in, offset_size);
		return (struct field){ .string = cursor_string(&strings) };
	case DW_FORM_udata:
		return (struct field){ .number = cursor_uleb(in) };
	case DW_FORM_data1:
		return (struct field){ .number = cursor_unsigned(in, 1) };
	case DW_FORM_data2:
		return (struct field){ .number = cursor_unsigned(in, 2) };
	case DW_FORM_data4:
		return (struct field){ .number = cursor_unsigned(in, 4) };
	case DW_FORM_data8:
		return (struct field){ .number = cursor_unsigned(in, 8) };
	case DW_FORM_data16:
		cursor_take(in, 16);
		break;
	case DW_FORM_block:
		cursor_take(in, cursor_uleb(in));
		break;
	default:
		in->failed = true;
	}
	return (struct field){ 0 };
}

// DWARF 5's lists of folders and of files each start by saying what fields an entry has.
static void read_described_list(struct cursor *in, size_t offset_size,
				const struct line_sections *sections, struct files *out)
{
	uint64_t field_count = cursor_unsigned(in, 1);
	const struct cursor description = *in;
	for (uint64_t i = 0; i < 2 * field_count; i++)
		cursor_uleb(in);
	for (uint64_t left = cursor_uleb(in); left && !in->failed; left--) {
		struct cursor fields = description;
		struct file entry = { 0 };
		for (uint64_t i = 0; i < field_count; i++) {
			uint64_t meaning = cursor_uleb(&fields), form = cursor_uleb(&fields);
			struct field field = read_field(in, form, offset_size, sections);
			if (meaning == DW_LNCT_path)
				entry.name = field.string;
			else if (meaning == DW_LNCT_directory_index)
				entry.folder = field.number;
		}
		in->failed |= !entry.name;
		vec_push(out, entry);
	}
}

// False for the empty name that ends the list.
static bool read_plain_file(struct cursor *in, struct files *out)
{
	const char *name = cursor_string(in);
	if (!name || !*name)
		return false;
	vec_push(out, { name, cursor_uleb(in), NULL });
	cursor_uleb(in); // its time
	cursor_uleb(in); // its size
	return true;
}

// Before DWARF 5, both lists start at 1.
static void read_plain_lists(struct line_program *program, struct cursor *in)
{
	vec_push(&program->folders, { .name = program->unit_folder });
	for (const char *name; (name = cursor_string(in)) && *name;)
		vec_push(&program->folders, { .name = name });
	vec_extend(&program->files, 1);
	while (read_plain_file(in, &program->files))
		continue;
}

static bool read_opcodes(struct line_program *program, struct cursor *header)
{
	int64_t line_base = cursor_signed(header, 1);
	unsigned line_range = (unsigned)cursor_unsigned(header, 1);
	program->first_special = (uint8_t)cursor_unsigned(header, 1);
	if (!line_range || program->first_special <= DW_LNS_negate_stmt)
		return false;
	program->operand_counts = cursor_take(header, program->first_special - 1U);
	for (unsigned i = 0; program->first_special + i < ARRAY_SIZE(program->advances); i++)
		program->advances[program->first_special + i] =
			(struct advance){ true, (uint8_t)(i / line_range),
					  (int16_t)(line_base + i % line_range) };
	program->advances[DW_LNS_copy].writes_row = true;
	return !header->failed;
}

static bool read_header(struct line_program *program, const struct line_sections *sections,
			uint64_t offset)
{
	struct cursor section = sections->line;
	section.offset = offset;
	uint64_t length = cursor_unsigned(&section, 4);
	size_t offset_size = length == DWARF3_LENGTH_64_BIT ? 8 : 4;
	struct cursor table =
		take_part(&section, offset_size == 8 ? cursor_unsigned(&section, 8) : length);
	uint64_t version = cursor_unsigned(&table, 2);
	cursor_take(&table, version >= 5 ? 2 : 0); // the sizes of an address and of a segment
	struct cursor header = take_part(&table, cursor_unsigned(&table, offset_size));
	program->code = table;
	program->instruction_size = (uint8_t)cursor_unsigned(&header, 1);
	// Only VLIW processors have several operations in an instruction.
	uint64_t operations = version >= 4 ? cursor_unsigned(&header, 1) : 1;
	cursor_take(&header, 1); // whether a row starts a statement
	if (version < 2 || version > 5 || operations != 1 || !read_opcodes(program, &header))
		return false;
	if (version < 5) {
		read_plain_lists(program, &header);
	} else {
		read_described_list(&header, offset_size, sections, &program->folders);
		read_described_list(&header, offset_size, sections, &program->files);
	}
	return !header.failed;
}

// Two in five of gcc's opcodes are these, in no order that a processor could predict. So they are
// stepped over without a branch.
static inline void skip_column_and_flag(struct cursor *code)
{
	struct cursor ahead = *code;
	uint64_t bytes = cursor_unsigned(&ahead, 4);
	size_t column_size = (size_t)((bytes & 0x80ff) == DW_LNS_set_column) * 2;
	code->offset += column_size + ((uint8_t)(bytes >> 8 * column_size) == DW_LNS_negate_stmt);
}

// Moves *row on to the next one. False at the end of the program, or with `code` failed. The files
// that it defines on the way are added to `defined`, unless that is NULL.
// Inlined, the cursor and the row stay in registers.
__attribute__((always_inline)) static inline bool next_row(const struct line_program *program,
							   struct cursor *code, struct row *row,
							   struct files *defined)
{
	if (row->ends_sequence)
		*row = first_row;
	while (cursor_left(code)) {
		skip_column_and_flag(code);
		uint8_t opcode = (uint8_t)cursor_unsigned(code, 1);
		uint64_t unit = program->instruction_size;
		if (program->advances[opcode].writes_row) {
			row->vaddr += program->advances[opcode].address * unit;
			row->line += (uint32_t)program->advances[opcode].line;
			return true;
		}
		switch (opcode) {
		case DW_LNS_advance_pc:
			row->vaddr += cursor_uleb(code) * unit;
			break;
		case DW_LNS_advance_line:
			row->line += (uint32_t)read_sleb(code);
			break;
		case DW_LNS_set_file:
			row->file = (uint32_t)cursor_uleb(code);
			break;
		case DW_LNS_const_add_pc:
			row->vaddr += program->advances[UINT8_MAX].address * unit;
			break;
		case DW_LNS_fixed_advance_pc:
			row->vaddr += cursor_unsigned(code, 2);
			break;
		case 0: {
			struct cursor extended = take_part(code, cursor_uleb(code));
			uint64_t kind = cursor_unsigned(&extended, 1);
			if (kind == DW_LNE_set_address)
				row->vaddr =
					cursor_unsigned(&extended, MIN(cursor_left(&extended), 8));
			else if (kind == DW_LNE_define_file && defined)
				read_plain_file(&extended, defined);
			row->ends_sequence = kind == DW_LNE_end_sequence;
			if (row->ends_sequence)
				return true;
			break;
		}
		default:
			for (unsigned left = program->operand_counts[opcode - 1]; left; left--)
				cursor_uleb(code);
		}
	}
	return false;
}

static bool find_runs(struct line_program *program)
{
	struct cursor code = program->code;
	struct row row = first_row;
	for (bool more = next_row(program, &code, &row, &program->files); more;) {
		struct run run = { row.vaddr, .first = row, .offset = code.offset };
		bool is_last;
		do {
			run.last_vaddr = row.vaddr;
			is_last = ++run.rows == ROWS_PER_RUN || row.ends_sequence;
			more = next_row(program, &code, &row, &program->files);
		} while (more && !is_last && row.vaddr >= run.last_vaddr);
		vec_push(&program->runs, run);
	}
	vec_sort(&program->runs, compare_leading_u64);
	uint64_t reach = 0;
	vec_each(run, &program->runs)
		run->reach = reach = MAX(reach, run->last_vaddr);
	return !code.failed;
}

struct line_program *line_program_new(const struct line_sections *sections, uint64_t offset,
				      const char *unit_folder)
{
	struct line_program *program = must_calloc(1, sizeof(*program));
	program->unit_folder = unit_folder;
	bool good = read_header(program, sections, offset) && find_runs(program);
	vec_each(file, &program->files)
		good &= file->folder < program->folders.len;
	if (good)
		return program;
	line_program_free(program);
	return NULL;
}

void line_program_free(struct line_program *program)
{
	if (!program)
		return;
	vec_each(file, &program->files)
		free(file->path);
	vec_fini(&program->files);
	vec_fini(&program->folders);
	vec_fini(&program->runs);
	free(program);
}

// The best row so far. Its offset is 0 while there is none.
struct match {
	struct row row;
	size_t offset;
};

// Of the rows at one address the last counts, but one sequence may start where another ends.
static bool is_better(const struct match *match, const struct match *best)
{
	if (!best->offset || match->row.vaddr != best->row.vaddr)
		return match->row.vaddr >= best->row.vaddr;
	if (match->row.ends_sequence != best->row.ends_sequence)
		return best->row.ends_sequence;
	return match->offset > best->offset;
}

static void search_run(const struct line_program *program, const struct run *run, uint64_t vaddr,
		       struct match *best)
{
	struct cursor code = program->code;
	code.offset = run->offset;
	struct row row = run->first;
	for (size_t left = run->rows; row.vaddr <= vaddr;) {
		struct match match = { row, code.offset };
		if (is_better(&match, best))
			*best = match;
		if (!--left || !next_row(program, &code, &row, NULL))
			return;
	}
}

bool line_program_find(const struct line_program *program, uint64_t vaddr, struct line_place *out)
{
	struct match best = { 0 };
	for (size_t i = vec_count_up_to(&program->runs, vaddr);
	     i > 0 && program->runs.at[i - 1].reach >= best.row.vaddr; i--)
		if (program->runs.at[i - 1].last_vaddr >= best.row.vaddr)
			search_run(program, &program->runs.at[i - 1], vaddr, &best);
	*out = (struct line_place){ best.row.file, (int)MIN(best.row.line, INT_MAX) };
	return best.offset && !best.row.ends_sequence;
}

const char *line_program_file(struct line_program *program, uint64_t number)
{
	if (number >= program->files.len)
		return NULL;
	struct file *file = &program->files.at[number];
	if (file->path || !file->name || file->name[0] == '/')
		return file->path ?: file->name;
	const char *folder = program->folders.at[file->folder].name, *base = program->unit_folder;
	file->path = folder ? must_format("%s/%s", folder, file->name) : must_strdup(file->name);
	if (file->path[0] != '/' && base && base[0] == '/') {
		scoped_free char *relative = file->path;
		file->path = must_format("%s/%s", base,
					 relative + (starts_with(relative, "./") ? 2 : 0));
	}
	return file->path;
}
