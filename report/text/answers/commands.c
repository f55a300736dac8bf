// For several processes: the totals by program, and the slowest commands.
#include <inttypes.h>

#include "report/text/answers/sheet.h"

enum {
	MAX_PROGRAMS = 4,
	MAX_COMMANDS = 5,
	COMMAND_COLUMNS = 80,
	MAX_COMPARED = 50, // commands of one program, to find the words that all have
};

// The processes of one program, or with one command line.
struct batch {
	int64_t time_ns, count;
	const struct process_row *process; // the first
};

struct batches {
	struct batch *at;
	size_t len, cap;
};

static const char *command_of(const struct process_row *process)
{
	return process->title ?: process->command ?: process->name ?: "";
}

static int compare_batches(const void *a, const void *b)
{
	return COMPARE(((const struct batch *)b)->time_ns, ((const struct batch *)a)->time_ns);
}

static void add_up(const struct profile *profile, const int64_t *active_ns, bool by_program,
		   struct batches *out)
{
	scoped(map_fini) struct map numbers = { 0 };
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES]) {
		if (!active_ns[process->process])
			continue;
		bool added;
		size_t number = map_number(
			&numbers, (uintptr_t)(by_program ? process->name : command_of(process)), 0,
			&added);
		if (added)
			vec_push(out, { .process = process });
		struct batch *batch = vec_item(out, number - 1);
		batch->time_ns = sum_ns(batch->time_ns, active_ns[process->process]);
		batch->count++;
	}
	vec_sort(out, compare_batches);
}

// Whether the program's other commands, if there are any, all have that word too.
static bool is_common(const struct batches *commands, const struct process_row *process,
		      const char *word)
{
	size_t compared = 0;
	scoped_free char *inner = must_format(" %s ", word);
	for (size_t i = 0; i < commands->len && compared < MAX_COMPARED; i++) {
		const struct process_row *other = commands->at[i].process;
		if (other == process || other->name != process->name)
			continue;
		scoped_free char *spaced = must_format("%s ", command_of(other));
		if (!strstr(spaced, inner))
			return false;
		compared++;
	}
	return compared > 0;
}

// A long one loses its program's folder and the words that tell it from no other, and then its
// options and folders.
static void write_command(struct text *out, const struct batches *commands,
			  const struct process_row *process)
{
	scoped_text brief = { 0 };
	text_add(&brief, command_of(process));
	for (int severity = 1; severity <= 2 && brief.len > COMMAND_COLUMNS; severity++) {
		scoped_free char *words = must_format("%.4096s", command_of(process));
		char *rest = words;
		text_truncate(&brief, 0);
		text_add(&brief, path_base(strsep(&rest, " ")));
		for (const char *word; (word = strsep(&rest, " "));) {
			if (!is_common(commands, process, word) && !(severity == 2 && *word == '-'))
				text_printf(&brief, " %s", severity == 2 ? path_base(word) : word);
			else if (!ends_with(brief.at, " ..."))
				text_add(&brief, " ...");
		}
	}
	text_printable_cut(out, text_string(&brief), COMMAND_COLUMNS);
}

static void tell_programs(struct sheet *sheet, const struct batches *programs)
{
	sheet_begin_part(sheet, NULL);
	struct text *out = sheet_add(sheet, (struct evidence){ "processes", .view = VIEW_ACTIVE });
	text_add(out, "By program:");
	for (size_t i = 0; i < MIN(programs->len, MAX_PROGRAMS) &&
			   active_share(sheet, programs->at[i].time_ns) >= 0.5;
	     i++) {
		const struct batch *program = &programs->at[i];
		text_add(out, i ? ", " : " ");
		text_printable_cut(out, program->process->name ?: "?", 20);
		text_printf(out, " %.0f %%", active_share(sheet, program->time_ns));
		if (program->count > 1)
			text_printf(out, " (%" PRId64 " processes)", program->count);
	}
	text_char(out, '\n');
}

void tell_commands(struct sheet *sheet)
{
	const struct profile *profile = sheet->profile;
	scoped_free int64_t *active_ns =
		must_calloc(profile->tables[TABLE_PROCESSES].len + 1, sizeof(*active_ns));
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		int64_t *time_ns = &active_ns[profile_thread(profile, sample->thread)->process];
		*time_ns = sum_ns(*time_ns, view_weight_ns(profile, sample, VIEW_ACTIVE));
	}
	scoped_vec struct batches programs = { 0 }, commands = { 0 };
	add_up(profile, active_ns, true, &programs);
	add_up(profile, active_ns, false, &commands);
	if (profile->tables[TABLE_PROCESSES].len < 2 || !commands.len)
		return;
	if (programs.len > 1 && active_share(sheet, programs.at[0].time_ns) < 100 - LEAST_SHARE / 2)
		tell_programs(sheet, &programs);
	// Workers with the command line of the whole job are nothing new.
	if (active_share(sheet, commands.at[0].time_ns) > 100 - LEAST_SHARE &&
	    same_string(command_of(commands.at[0].process), profile_meta(profile, "command")))
		return;
	sheet_begin_part(sheet, "Slowest commands (active time)");
	for (size_t i = 0; i < MIN(commands.len, MAX_COMMANDS) &&
			   commands.at[i].time_ns >= commands.at[0].time_ns / 50;
	     i++) {
		const struct batch *command = &commands.at[i];
		struct text *out = sheet_add(
			sheet, (struct evidence){ "processes", VIEW_ACTIVE,
						  .process = command->count == 1
								     ? command->process->process
								     : 0 });
		scoped_text time = { 0 };
		text_duration(&time, command->time_ns);
		text_printf(out, "  %8s  ", time.at);
		write_command(out, &commands, command->process);
		if (command->count > 1)
			text_printf(out, " (%" PRId64 " processes)", command->count);
		text_char(out, '\n');
	}
}
