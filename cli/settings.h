// Every command and option, in one table each. Parsing and --help both come from them.
#pragma once

#include "core/vec.h"
#include "instrument/options.h"
#include "report/analysis/filter.h"

enum command_id {
	RUN,
	ATTACH,
	DUMP,
	TOP,
	REPORT,
	DIFF,
	MERGE,
	RECOVER,
	CONFIG,
	DOCTOR,
	REWRITE,
	COMMAND_COUNT
};

// Each beats those before it.
enum source {
	SOURCE_DEFAULT,
	SOURCE_FILE,
	SOURCE_VARIABLE,
	SOURCE_FLAG,
};

// What was given for one setting, and where.
struct given {
	enum source source;
	const char *place;
	struct string_list values;
};

struct settings {
	enum command_id command;
	char **argv;	 // psamp's own
	char **operands; // ends in NULL; for `run`, COMMAND and its arguments
	struct string_list pids;
	struct given *given; // for each row of setting_table
	struct strings strings;

	const char *output;
	int format, view;
	int rate_hz;
	int64_t duration_ns, delay_ns; // duration_ns is -1 unless given
	bool no_children, no_stop, no_args, no_lines, no_python, locals, kernel;
	struct filter filter;
	const char *own;
	int unwinder;
	struct string_list debug_dirs;
	bool debuginfod, sudo;
	uint32_t fail_on; // a bit per enum verdict
	const char *workdir, *exe, *sysroot;
	struct string_list environment;
	int64_t timeout_ns, stall_timeout_ns, kill_after_ns;
	bool catch_crash, json, quiet, verbose, help, version;
	int gpu, counter_rate_hz;
	const char *cpus, *gpus, *sysfs;
	int colour, progress, perfetto_backend;
	const char *from, *to;
	int64_t keep_ns, rotate_ns, most_stacks;
	int table; // an enum table_id
	double fail_above;
	struct trace_options trace;
	bool list;
	const char *self_traced; // set by a rewritten file for the psamp that it starts
	const char *config;
	bool all;
	const char *elevated; // set by --sudo for the copy of psamp that it starts
};

enum {
	COLOUR_AUTO,
	COLOUR_ALWAYS,
	COLOUR_NEVER
};

enum {
	PROGRESS_BY_WORK,
	PROGRESS_BY_OUTPUT
};

enum {
	PERFETTO_FILE,
	PERFETTO_SYSTEM
};

enum value_type {
	VALUE_NONE,
	VALUE_TEXT,
	VALUE_PATTERN,
	VALUE_PATTERNS,	  // may be repeated
	VALUE_LIST,	  // may be repeated
	VALUE_ASSIGNMENT, // NAME=VALUE, may be repeated
	VALUE_RATE,
	VALUE_PERCENT,
	VALUE_TIME,
	VALUE_INSTANT,
	VALUE_COUNT, // or `all`
	VALUE_CHOICE,
	VALUE_FINDINGS,
	VALUE_APIS,
	VALUE_CPUS,
	VALUE_GPUS,
	VALUE_RANKS,
};

struct setting {
	const char *name;
	const char *letters; // its short forms
	uint32_t commands;   // a bit per enum command_id
	enum value_type type;
	size_t offset;
	const char *value_name;
	const char *help; // NULL for one that users do not give
	const char *initial;
	const char *const *choices; // ends in NULL
};

static inline bool setting_is_for(const struct setting *setting, enum command_id command)
{
	return setting->commands >> command & 1;
}

struct command_info {
	const char *name, *operands, *summary;
	const char *details, *examples;
	int (*main)(const struct settings *settings);
};

extern const struct setting setting_table[]; // ends in one with no name
extern const struct command_info command_table[COMMAND_COUNT];

// With the defaults alone.
void settings_init(struct settings *settings, enum command_id command);
// From the flags, the environment and the configuration file. argv[1] names the command. The
// strings stay argv's.
bool settings_parse(struct settings *settings, enum command_id command, char **argv,
		    struct error *err);
void settings_fini(struct settings *settings);
// Checks a value, and stores it if it applies to the command and nothing that beats its source has
// given one. The value must outlive the settings.
bool settings_give(struct settings *settings, const struct setting *setting, const char *value,
		   enum source source, const char *place, struct error *why);
// Whether that setting has more than its default.
bool settings_has(const struct settings *settings, const char *name);

static inline bool settings_have_periods(const struct settings *settings)
{
	return settings->keep_ns != FOREVER || settings->rotate_ns != FOREVER;
}

// Its description, choices and default.
void write_setting_help(struct text *out, const struct setting *setting);
// Ends the line, which is as wide as `indent` so far, within 80 columns.
void write_wrapped(struct text *out, const char *words, const char *indent);
void write_general_help(struct text *out);
void write_command_help(struct text *out, enum command_id command);

int run_main(const struct settings *settings);
int attach_main(const struct settings *settings);
int dump_main(const struct settings *settings);
int top_main(const struct settings *settings);
int report_main(const struct settings *settings);
int diff_main(const struct settings *settings);
int merge_main(const struct settings *settings);
int config_main(const struct settings *settings);
int recover_main(const struct settings *settings);
int doctor_main(const struct settings *settings);
int rewrite_main(const struct settings *settings);

enum {
	EXIT_FAILED = 1,
	EXIT_USAGE = 2,
	EXIT_FINDING = 3,
	EXIT_TIMED_OUT = 124,
	EXIT_RUN_FAILED = 125
};
