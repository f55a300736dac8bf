// Reads version 1, which psamp 0.1.0 wrote. It has no checksums, so damage shows only as bytes that
// are not records, and the place to go on from only as bytes that are.
#include "core/journal_internal.h"

// Random bytes pass for a record about once in 5,000 places.
enum {
	RUN_TO_TRUST = 3, // a record that reaches into damage can still look whole
	RUN_TO_RESUME = 8,
	RUN_TO_RECOGNISE = 32,
};

// The types that it wrote, and the cells that each had then.
static const uint8_t cell_counts[] = {
	[TABLE_META] = 2,    [TABLE_HOSTS] = 4,	       [TABLE_PROCESSES] = 12,
	[TABLE_THREADS] = 9, [TABLE_STACKS] = 3,       [TABLE_MODULES] = 5,
	[TABLE_OBJECTS] = 5, [TABLE_FINDINGS] = 7,     [TABLE_COUNTERS] = 7,
	[TABLE_GPUS] = 6,    [TABLE_GPU_KERNELS] = 15, [TABLE_GPU_COPIES] = 8,
	[TABLE_RANGES] = 7,  [TABLE_DIAGNOSTICS] = 3,  [TABLE_TASKS] = 5,
	[RECORD_SITE] = 3,   [RECORD_NAME] = 6,	       [RECORD_SIGHTING] = 8,
	[RECORD_WAIT] = 13,  [RECORD_CLOCK] = 2,       [RECORD_END] = 2,
};

struct record {
	enum {
		WHOLE,
		CUT_OFF, // by the end of the file, or that is where it would start
		MALFORMED
	} shape;
	int type;
	uint64_t end;
	union any_row row; // its strings hold until the window moves
};

static void parse(struct journal_window *window, uint64_t at, struct record *record)
{
	struct cursor in = journal_window_at(window, at, 20);
	record->shape = in.size ? MALFORMED : CUT_OFF;
	uint64_t type = cursor_unsigned(&in, 1), size = cursor_uleb(&in);
	if (!in.size || type >= ARRAY_SIZE(cell_counts) || !cell_counts[type] ||
	    size > MAX_RECORD_BYTES)
		return;
	record->type = (int)type;
	record->end = at + in.offset + size;
	if (record->end > journal_window_end(window) || (in.failed && in.offset == in.size)) {
		record->shape = CUT_OFF;
		return;
	}
	struct cursor cells = journal_window_at(window, at + in.offset, size);
	// A meta row starts with its key, and without that rule zeros would soon make one.
	if (!in.failed &&
	    record_decode(&cells, record_schema(type), &record->row) == cell_counts[type] &&
	    !cursor_left(&cells) && (type != TABLE_META || record->row.strings[0]))
		record->shape = WHOLE;
}

// Whether that many records start here, or at least `least` and then the end of the file.
static bool starts_run(struct journal_window *window, uint64_t at, int length, int least)
{
	struct record record = { .end = at };
	for (int count = 0; count < length; count++) {
		parse(window, record.end, &record);
		if (record.shape != WHOLE)
			return record.shape == CUT_OFF && count >= least;
	}
	return true;
}

// Where the next run starts, or the end of the file.
static uint64_t find_run(struct journal_window *window, uint64_t at, int length, int least)
{
	while (at < journal_window_end(window) && !starts_run(window, at, length, least))
		at++;
	return at;
}

bool unframed_is_recognised(struct journal_window *window)
{
	// Tables in other files can look like records of one type, but hardly like these two.
	bool has_clock = false, has_sighting = false;
	struct record record = { .end = find_run(window, 0, RUN_TO_RECOGNISE, RUN_TO_RECOGNISE) };
	while (!(has_clock && has_sighting) && record.end < journal_window_end(window)) {
		uint64_t at = record.end;
		parse(window, at, &record);
		has_clock |= record.shape == WHOLE && record.type == RECORD_CLOCK;
		has_sighting |= record.shape == WHOLE && record.type == RECORD_SIGHTING;
		if (record.shape != WHOLE)
			record.end = find_run(window, at, RUN_TO_RECOGNISE, RUN_TO_RECOGNISE);
	}
	return has_clock && has_sighting;
}

// Visits records until there is something else, and returns where the last of them ended. The few
// just before damage are not visited. *resume is where to go on, or 0 at the end of the journal.
static uint64_t visit_run(struct journal_window *window, uint64_t at,
			  const struct journal_visitor *visitor, uint64_t *resume)
{
	struct record ahead = { .end = at }, record;
	uint64_t good_end = at;
	int unvisited = 0;
	do {
		parse(window, good_end, &ahead);
		if (ahead.shape == WHOLE) {
			good_end = ahead.end;
			unvisited++;
		} else {
			*resume = find_run(window, good_end, RUN_TO_RESUME, RUN_TO_TRUST);
			if (ahead.shape == CUT_OFF && *resume >= journal_window_end(window))
				*resume = 0;
		}
		for (int kept = ahead.shape == WHOLE || *resume ? RUN_TO_TRUST - 1 : 0;
		     unvisited > kept; unvisited--) {
			parse(window, at, &record);
			if (record.shape == WHOLE)
				visitor->record(record.type, &record.row,
						(struct byte_range){ at, record.end },
						visitor->context);
			at = record.end;
		}
	} while (ahead.shape == WHOLE);
	return at;
}

// The first record of a run may have begun in the damage, and ended in the right place by chance.
static uint64_t skip_damage(struct journal_window *window, uint64_t start, uint64_t run,
			    const struct journal_visitor *visitor)
{
	struct record first;
	parse(window, run, &first);
	uint64_t end = first.shape == WHOLE ? first.end : run;
	visitor->damage((struct byte_range){ start, end }, visitor->context);
	return end;
}

void unframed_read(struct journal_window *window, bool has_magic,
		   const struct journal_visitor *visitor)
{
	uint64_t at = MAGIC_SIZE;
	if (!has_magic)
		at = skip_damage(window, 0, find_run(window, 0, RUN_TO_RESUME, RUN_TO_TRUST),
				 visitor);
	for (;;) {
		uint64_t resume = 0;
		at = visit_run(window, at, visitor, &resume);
		if (!resume)
			return;
		at = skip_damage(window, at, resume, visitor);
	}
}
