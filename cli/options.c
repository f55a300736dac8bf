#include "cli/options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "cli/instant.h"
#include "cli/terminal.h"
#include "core/verdict.h"
#include "diagnose/thresholds.h"
#include "report/analysis/window.h"
#include "sampler/perf/kernel_names.h"
#include "sampler/proc/rank.h"

bool debug_options_from(const struct settings *settings, struct debug_options *options,
			struct error *err)
{
	*options = (struct debug_options){
		.dirs = settings->debug_dirs.at,
		.dir_count = settings->debug_dirs.len,
		.debuginfod = settings->debuginfod,
		.no_lines = settings->no_lines,
		.progress = settings->quiet ? NULL : show_download,
	};
	struct stat st;
	vec_each(dir, &settings->debug_dirs) {
		int errnum = stat(*dir, &st) < 0 ? errno : S_ISDIR(st.st_mode) ? 0 : ENOTDIR;
		if (errnum)
			return fail(err, errnum, "--debug-dir needs a folder, and cannot use %s",
				    *dir);
	}
	return true;
}

static bool add_pids(const char *list, struct ids *pids, struct error *err)
{
	const char *next = list;
	do {
		size_t digits = strspn(next, "0123456789"), gap = strspn(next + digits, ", \t\n");
		long pid = digits && digits < 10 ? strtol(next, NULL, 10) : 0;
		if (pid <= 0 || (next[digits] && !gap))
			return fail(err, 0,
				    "\"%s\" is not a pid; to find one by name, use `pgrep NAME`",
				    list);
		vec_push(pids, (int)pid);
		next += digits + gap;
	} while (*next);
	return true;
}

bool pids_from(const struct settings *settings, struct ids *pids, struct error *err)
{
	vec_each(list, &settings->pids)
		if (!add_pids(*list, pids, err))
			return false;
	for (char **list = settings->operands; *list; list++)
		if (!add_pids(*list, pids, err))
			return false;
	return true;
}

const char *core_operand(const struct settings *settings)
{
	for (char **word = settings->operands; settings->command == DUMP && *word; word++)
		if ((*word)[strspn(*word, "0123456789, \t\n")])
			return *word;
	return NULL;
}

static bool tracing_from(const struct settings *settings, struct sampler_config *config,
			 struct error *err)
{
	const struct trace_options *trace = &settings->trace;
	config->trace = *trace;
	config->is_self_traced = settings->self_traced;
	bool traces = trace_patches(trace);
	const char *option = trace->functions.len    ? "--trace"
			     : trace->apis & API_HIP ? "--api hip"
						     : "--api mpi";
	if (config->is_self_traced) {
		config->arena_fd = (int)strtol(settings->self_traced, NULL, 10);
		config->trace.functions.len = config->trace.apis = 0;
		return true;
	}
	if (settings->list && !traces)
		return fail(err, 0, "--list shows what --trace would do, so give that a pattern");
	for (const struct setting *setting = setting_table; !traces && setting->name; setting++)
		if (setting->type == VALUE_PATTERNS &&
		    settings->given[setting - setting_table].source == SOURCE_FLAG)
			return fail(err, 0,
				    "--%s narrows --trace, so give that too; `--trace .` is all",
				    setting->name);
	if (traces && settings->no_stop)
		return fail(err, 0,
			    "%s stops threads to patch their code, so it cannot go with --no-stop",
			    option);
	if (traces && settings->catch_crash)
		return fail(err, 0, "%s cannot go with --catch-crash; give one of them", option);
	return true;
}

static bool periods_from(const struct settings *settings, struct sampler_config *config,
			 struct error *err)
{
	int64_t keep_ns = settings->keep_ns, rotate_ns = settings->rotate_ns;
	int64_t seeds[] = { clock_ns(CLOCK_REALTIME), now_ns(), getpid() };
	config->recording_id = hash_bytes(seeds, sizeof(seeds)) | 1;
	config->most_stacks = settings->most_stacks;
	config->has_periods = settings_have_periods(settings);
	// Half of what is kept is then still from before the stall.
	config->long_stall_ns =
		config->has_periods ? MIN(MAX(keep_ns / 2, SECOND), LONG_TIMEOUT_NS) : 0;
	if (MIN(keep_ns, rotate_ns) < SECOND)
		return fail(err, 0, "--%s needs a time of 1s or more",
			    keep_ns < SECOND ? "keep" : "rotate");
	if (rotate_ns != FOREVER && rotate_ns > keep_ns)
		return fail(
			err, 0,
			"--keep removes whole zips of --rotate, so it cannot be shorter; raise it, or lower --rotate");
	if (rotate_ns != FOREVER && output_is_stream(settings->output ?: ""))
		return fail(err, 0,
			    "--rotate writes a file for each period, so give -o a file's name");
	return true;
}

bool sampler_config_from(const struct settings *settings, struct sampler_config *config,
			 struct error *err)
{
	const char *command = command_table[settings->command].name;
	*config = (struct sampler_config){
		.mode = command,
		.rate_hz = settings->command == DUMP ? 0 : settings->rate_hz,
		.delay_ns = settings->delay_ns,
		.duration_ns = settings->command == RUN && settings->duration_ns >= 0
				       ? settings->duration_ns
				       : FOREVER,
		.stall_ns = settings->stall_timeout_ns,
		.output_is_progress = settings->progress == PROGRESS_BY_OUTPUT,
		.no_children = settings->no_children,
		.no_stop = settings->no_stop,
		.no_args = settings->no_args,
		.without_runtime = settings->no_python ? "python" : NULL,
		.locals = settings->locals,
		.catch_crash = settings->catch_crash,
		.reports_idle =
			settings->fail_on & (1U << FINDING_ODD_RANK | 1U << FINDING_DEAD_RANK),
		.asks_for_spinning = settings->fail_on >> VERDICT_SPINNING & 1,
		.counter_rate_hz = settings->counter_rate_hz,
		.cpus = settings->cpus,
		.gpus = settings->gpus,
		.sysfs = settings->sysfs,
		.unwinder = (enum unwinder)settings->unwinder,
	};
	bool records = settings->command == RUN || settings->command == ATTACH;
	if (!tracing_from(settings, config, err) ||
	    (records && !periods_from(settings, config, err)))
		return false;
	if (settings->kernel && config->rate_hz) {
		config->kernel_refusal = kernel_names_refusal();
		config->kernel_frames = !config->kernel_refusal;
		config->no_stop |= config->kernel_frames;
	}
	if (!debug_options_from(settings, &config->debug, err))
		return false;
	if (settings->command == RUN || core_operand(settings))
		return true;
	return pids_from(settings, &config->pids, err) &&
	       (config->pids.len ||
		fail(err, 0, "give the pid of a process, as in `psamp %s 1234`", command));
}

void sampler_config_fini(struct sampler_config *config)
{
	vec_fini(&config->pids);
	vec_fini(&config->not_adopted);
}

// The target chooses its name, so none of it may lead to another folder.
static void add_safely(struct text *out, const char *name)
{
	for (size_t i = 0; name[i] && i < 64; i++)
		text_char(out, isalnum((unsigned char)name[i]) || (i && strchr(".+-", name[i]))
				       ? name[i]
				       : '_');
}

void add_time_stamp(struct text *out)
{
	struct tm fields;
	time_t now = time(NULL);
	text_commit(out,
		    strftime(text_room(out, 32), 32, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &fields)));
}

void add_before_extension(struct text *path, const char *part)
{
	const char *known = format_extensions[format_of_name(path->at)];
	const char *dot = ends_with(path->at, known) ? known : strrchr(path_base(path->at), '.');
	scoped_free char *extension = must_strdup(dot ? dot : "");
	text_truncate(path, path->len - strlen(extension));
	text_printf(path, "%s%s", part, extension);
}

static bool expand(char letter, const char *name, int pid, struct text *out)
{
	struct utsname host = { 0 };
	if (letter == 'n')
		add_safely(out, name);
	else if (letter == 'p' || letter == 'r')
		text_int(out, letter == 'p' ? pid : MAX(rank_of_self(), 0));
	else if (letter == 'h' && uname(&host) == 0)
		add_safely(out, host.nodename);
	else if (letter == 't')
		add_time_stamp(out);
	else if (letter == '%')
		text_char(out, '%');
	return letter && strchr("nprht%", letter);
}

bool output_name_from(const struct settings *settings, const char *name, int pid, struct text *out,
		      struct error *err)
{
	scoped_free char *pattern =
		settings->output
			? must_strdup(settings->output)
			: must_format("psamp-%%n-%%p%s", format_extensions[settings->format]);
	bool has_rank = false;
	text_add(out, "");
	for (const char *at = pattern; *at; at++) {
		if (*at != '%')
			text_char(out, *at);
		else if (expand(*++at, name, pid, out))
			has_rank |= *at == 'r';
		else
			return fail(
				err, 0,
				"bad value \"%s\" for -o: after %% give n, p, h, r, t or another %%",
				pattern);
	}
	if (has_rank || !rank_self_is_one_of_several() || same_string(pattern, "-") ||
	    starts_with(pattern, "/dev/"))
		return true;
	scoped_free char *rank = must_format("-rank%" PRId64, rank_of_self());
	add_before_extension(out, rank);
	return true;
}

bool output_open_for(const struct settings *settings, struct output *output, const char *path,
		     struct error *err)
{
	enum format format =
		settings->format ? (enum format)settings->format : format_of_name(path);
	if (settings->view == VIEW_GPU && (format == FORMAT_PPROF || format == FORMAT_SPEEDSCOPE))
		return fail(err, 0,
			    "a %s file has no gpu view; write svg, html, folded or perfetto",
			    format_words[format]);
	return output_open(output, path, format, err);
}

enum view view_from(const struct settings *settings)
{
	return settings_has(settings, "view") ? (enum view)settings->view : VIEW_DEFAULT;
}

void apply_filters(const struct settings *settings, struct profile *profile)
{
	profile->own_code = settings->own;
	if (!profile_filter(profile, &settings->filter))
		say("no sample is left by --threads, --process, --rank, --include or --exclude; check them against `--table threads`, `processes` and `functions` of `psamp report`");
}

// Returns false.
static bool explain_empty_window(const struct profile *profile, struct error *err)
{
	struct span span = profile_span(profile);
	int64_t zero_ns = profile_start_utc_ns(profile);
	scoped_text text = { 0 };
	text_duration(&text, span.end_ns);
	if (span.start_ns) {
		text_add(&text, ", and has nothing before ");
		text_duration(&text, span.start_ns);
	}
	if (zero_ns != UNKNOWN) {
		text_add(&text, "; by the clock it is from ");
		write_clock_time(&text, sum_ns(zero_ns, span.start_ns));
		text_add(&text, " to ");
		write_clock_time(&text, sum_ns(zero_ns, span.end_ns));
	}
	return fail(
		err, 0,
		"no time of the recording lies between --from and --to; counted from its start, it ends at %s",
		text.at);
}

bool select_part(const struct settings *settings, struct profile *profile, struct error *err)
{
	int64_t from_ns, to_ns;
	if (!instant_in(profile, settings->from ?: "0", &from_ns, err) ||
	    !instant_in(profile, settings->to, &to_ns, err))
		return false;
	if (from_ns || to_ns != FOREVER) {
		struct span span = profile_span(profile);
		if (MAX(from_ns, span.start_ns) >= MIN(to_ns, span.end_ns))
			return explain_empty_window(profile, err);
		profile_keep_window(profile, MAX(from_ns, 0), to_ns);
	}
	apply_filters(settings, profile);
	return true;
}

bool meets_fail_on(const struct settings *settings, const struct profile *profile)
{
	table_each(finding_row, finding, &profile->tables[TABLE_FINDINGS])
		if (settings->fail_on >> verdict_named(finding->kind) & 1 &&
		    finding->certainty != CERTAINTY_POSSIBLE)
			return true;
	return false;
}
