#include "cli/settings.h"

#include "report/format.h"

#define ONLY(command) (1U << (command))
#define RECORDING (ONLY(RUN) | ONLY(ATTACH))
#define LIVE (RECORDING | ONLY(DUMP) | ONLY(TOP))
#define READING (ONLY(REPORT) | ONLY(DIFF))
#define WRITING (RECORDING | READING | ONLY(MERGE) | ONLY(RECOVER))
#define TRACING (RECORDING | ONLY(REWRITE))
#define ALL (ONLY(COMMAND_COUNT) - 1)
#define FIELD(name) offsetof(struct settings, name)

// In the order of their enums.
static const char *const gpu_modes[] = { "auto", "on", "off", NULL };
static const char *const unwinders[] = { "libdwfl", "libunwind", NULL };
static const char *const progress_signs[] = { "work", "output", NULL };
static const char *const perfetto_backends[] = { "file", "system", NULL };
static const char *const colours[] = { "auto", "always", "never", NULL };

// clang-format off
const struct setting setting_table[] = {
	{ "output", "o", WRITING | ONLY(REWRITE), VALUE_TEXT, FIELD(output), "FILE",
	  .help = "Where to write; - is stdout, except in run and rewrite. A recording goes to psamp-%n-%p.zip: "
		  "%n name, %p pid, %h host, %r rank, %t UTC time, %%." },
	{ "format", "f", WRITING, VALUE_CHOICE, FIELD(format), "FORMAT", .choices = format_words,
	  .help = "What to write; auto goes by the extension, and else is zip.", .initial = "auto" },
	{ "view", "", WRITING, VALUE_CHOICE, FIELD(view), "VIEW", .choices = view_words,
	  .help = "Which time a picture, a folded file or a diff shows. Without it, svg and html show "
		  "active time unless the verdict is a hang, a diff cpu, and the rest wall." },
	{ "perfetto-backend", "", RECORDING, VALUE_CHOICE, FIELD(perfetto_backend), "BACKEND",
	  .choices = perfetto_backends, .initial = "file",
	  .help = "With system, samples, calls and GPU work also go to Perfetto's running service, traced, "
		  "as the data source psamp." },
	{ "own", "", WRITING, VALUE_PATTERN, FIELD(own), "REGEX",
	  .help = "Which files and modules are your own code, where psamp's guess is wrong." },
	{ "rate", "Fr", RECORDING | ONLY(TOP), VALUE_RATE, FIELD(rate_hz), "HZ",
	  .help = "Samples a second, at most 10000. 0 only watches for hangs.", .initial = "99" },
	{ "duration", "d", RECORDING | ONLY(TOP), VALUE_TIME, FIELD(duration_ns), "T",
	  .help = "How long to sample: 500ms, 30s, 5m, 2h, 1d, bare seconds or forever." },
	{ "delay", "", RECORDING, VALUE_TIME, FIELD(delay_ns), "T",
	  .help = "Start sampling only after this long." },
	{ "keep", "", RECORDING, VALUE_TIME, FIELD(keep_ns), "T", .initial = "forever",
	  .help = "Keep only the end: at least the last T and at most twice that, and every finding. "
		  "A finding or a long stall saves what led up to it." },
	{ "rotate", "", RECORDING, VALUE_TIME, FIELD(rotate_ns), "T", .initial = "forever",
	  .help = "Finish a zip every T, with the time in its name, and go on. With --keep, older ones "
		  "are removed." },
	{ "max-stacks", "", RECORDING | ONLY(RECOVER), VALUE_COUNT, FIELD(most_stacks), "N",
	  .help = "Beyond so many rows in stacks.csv, rare stacks lose their middle, which bounds psamp's "
		  "memory. With all, none does.", .initial = "100000" },
	{ "pid", "p", ONLY(ATTACH) | ONLY(DUMP) | ONLY(TOP) | ONLY(DOCTOR), VALUE_LIST, FIELD(pids), "PID",
	  .help = "The same as giving PID." },
	{ "exe", "", ONLY(DUMP), VALUE_TEXT, FIELD(exe), "FILE",
	  .help = "The program of a core file, if it is not where it ran." },
	{ "sysroot", "", ONLY(DUMP), VALUE_TEXT, FIELD(sysroot), "DIR",
	  .help = "The root folder of the machine or container that a core file is from." },
	{ "timeout", "", ONLY(RUN), VALUE_TIME, FIELD(timeout_ns), "T",
	  .help = "After this long, diagnose, end COMMAND's tree and exit 124.", .initial = "forever" },
	{ "stall-timeout", "", ONLY(RUN), VALUE_TIME, FIELD(stall_timeout_ns), "T",
	  .help = "The same, once the tree has made no progress for this long.", .initial = "forever" },
	{ "progress", "", ONLY(RUN), VALUE_CHOICE, FIELD(progress), "SIGN", .choices = progress_signs,
	  .help = "What --stall-timeout takes for progress; with output, anything on COMMAND's stdout "
		  "or stderr counts too.", .initial = "work" },
	{ "kill-after", "", ONLY(RUN), VALUE_TIME, FIELD(kill_after_ns), "T",
	  .help = "Time from TERM to KILL when psamp ends the tree.", .initial = "5s" },
	{ "fail-on", "", RECORDING | ONLY(DUMP), VALUE_FINDINGS, FIELD(fail_on), "KIND,...",
	  .help = "Exit 3 on such a finding; run first ends COMMAND. The kinds are deadlock, "
		  "abandoned-lock, gpu-stall, io-stall, stopped, spinning, waiting, crash, "
		  "dead-rank and odd-rank." },
	{ "catch-crash", "", ONLY(RUN), VALUE_NONE, FIELD(catch_crash),
	  .help = "Hold the trace, to record every stack at a fatal signal. This locks out gdb, "
		  "LeakSanitizer and set-uid programs." },
	{ "gpu", "", ONLY(RUN), VALUE_CHOICE, FIELD(gpu), "WHEN", .choices = gpu_modes,
	  .help = "Load the shim that records AMD GPU kernels; auto does if /dev/kfd exists and the "
		  "rate is not 0.", .initial = "auto" },
	{ "gpus", "", RECORDING, VALUE_GPUS, FIELD(gpus), "LIST",
	  .help = "Whose sensors to read: all, none, or as in HIP_VISIBLE_DEVICES.", .initial = "all" },
	{ "cpus", "", RECORDING, VALUE_CPUS, FIELD(cpus), "LIST",
	  .help = "Whose load and frequency to read: all, none, or such as 0,2-3. Without it, those "
		  "that psamp may run on." },
	{ "counter-rate", "", RECORDING, VALUE_RATE, FIELD(counter_rate_hz), "HZ",
	  .help = "Readings a second for counters.csv, or 0 for none.", .initial = "10" },
	{ "sysfs", "", LIVE, VALUE_TEXT, FIELD(sysfs), "DIR",
	  .help = "Where the files of the GPU driver and the CPUs are.", .initial = "/sys" },
	{ "workdir", "w", ONLY(RUN), VALUE_TEXT, FIELD(workdir), "DIR",
	  .help = "Run COMMAND there. -o stays relative to where psamp started." },
	{ "env", "e", ONLY(RUN) | ONLY(REWRITE), VALUE_ASSIGNMENT, FIELD(environment), "NAME=VALUE",
	  .help = "Set a variable for COMMAND only, or bake a default such as PSAMP_RATE=500 into a "
		  "rewritten file. May be repeated." },
	{ "trace", "", TRACING, VALUE_PATTERNS, FIELD(trace.functions), "REGEX",
	  .help = "Count and time every call of the native functions with such a name, by patching "
		  "their code. May be repeated." },
	{ "trace-exclude", "", TRACING, VALUE_PATTERNS, FIELD(trace.excluded), "REGEX",
	  .help = "Never trace functions with such a name. May be repeated." },
	{ "trace-module", "", RECORDING, VALUE_PATTERNS, FIELD(trace.modules), "REGEX",
	  .help = "Trace only in programs and libraries with such a file name. May be repeated." },
	{ "trace-exclude-module", "", RECORDING, VALUE_PATTERNS, FIELD(trace.excluded_modules), "REGEX",
	  .help = "Never trace in those. May be repeated." },
	{ "trace-min", "", TRACING, VALUE_TIME, FIELD(trace.least_ns), "T",
	  .help = "Calls shorter than this, such as 50us, are in calls.csv but not on the timeline." },
	{ "api", "", RECORDING, VALUE_APIS, FIELD(trace.apis), "NAME,...",
	  .help = "Record every call of those libraries, with its arguments and result, and the lines "
		  "that launch kernels. They are hip, opencl and mpi. For mpi, also add up the bytes." },
	{ "list", "", TRACING, VALUE_NONE, FIELD(list),
	  .help = "Print what would be traced, and what not and why. Run and change nothing." },
	{ "trace-traps", "", TRACING, VALUE_NONE, FIELD(trace.with_traps), .help = NULL },
	{ "self-traced", "", ONLY(ATTACH), VALUE_TEXT, FIELD(self_traced), "FD", .help = NULL },
	{ "no-children", "", LIVE, VALUE_NONE, FIELD(no_children),
	  .help = "Leave out the descendants." },
	{ "no-stop", "", LIVE, VALUE_NONE, FIELD(no_stop),
	  .help = "Never stop a thread. A running one has a stack only where perf_event is allowed." },
	{ "kernel", "", RECORDING, VALUE_NONE, FIELD(kernel),
	  .help = "Add the kernel's frames to running threads, where perf_event allows. psamp then "
		  "samples as with --no-stop." },
	{ "no-args", "", LIVE | ONLY(REPORT), VALUE_NONE, FIELD(no_args),
	  .help = "Leave out command-line arguments, which may hold secrets." },
	{ "threads", "", LIVE | READING, VALUE_PATTERN, FIELD(filter.threads), "REGEX",
	  .help = "Show only threads with such a name. The diagnosis still sees all." },
	{ "include", "", LIVE | READING, VALUE_PATTERN, FIELD(filter.include), "REGEX",
	  .help = "Keep only stacks with such a function, file or module." },
	{ "exclude", "", LIVE | READING, VALUE_PATTERN, FIELD(filter.exclude), "REGEX",
	  .help = "Drop stacks with such a function, file or module." },
	{ "process", "", LIVE | READING, VALUE_PATTERN, FIELD(filter.process), "REGEX",
	  .help = "Show only processes with that pid, or such a command line or title." },
	{ "rank", "", LIVE | READING, VALUE_RANKS, FIELD(filter.ranks), "LIST",
	  .help = "Show only those ranks, such as 0,2-3." },
	{ "from", "", READING, VALUE_INSTANT, FIELD(from), "T",
	  .help = "Keep only what happened from then on: a time since the start, such as 30s, or a clock "
		  "time, such as 03:10 or 2026-01-31T03:10:00Z." },
	{ "to", "", READING, VALUE_INSTANT, FIELD(to), "T",
	  .help = "Keep only what happened before then.", .initial = "forever" },
	{ "table", "t", ONLY(REPORT), VALUE_CHOICE, FIELD(table), "NAME", .choices = table_names,
	  .help = "Print that table, aligned." },
	{ "fail-above", "", ONLY(DIFF), VALUE_PERCENT, FIELD(fail_above), "PERCENT",
	  .help = "Exit 3 if the total time in the view grew by more." },
	{ "unwinder", "", LIVE, VALUE_CHOICE, FIELD(unwinder), "NAME", .choices = unwinders,
	  .help = "Which library unwinds.", .initial = "libdwfl" },
	{ "no-lines", "", LIVE, VALUE_NONE, FIELD(no_lines),
	  .help = "Leave out files, lines and inlined frames, which is faster." },
	{ "no-python", "", LIVE, VALUE_NONE, FIELD(no_python),
	  .help = "Show a Python program's raw native stacks." },
	{ "locals", "", RECORDING | ONLY(DUMP), VALUE_NONE, FIELD(locals),
	  .help = "Show and store Python's arguments and local variables. They may hold secrets." },
	{ "debug-dir", "", LIVE | ONLY(REPORT) | ONLY(RECOVER) | ONLY(REWRITE), VALUE_LIST, FIELD(debug_dirs), "DIR",
	  .help = "Look for debug files there too. May be repeated." },
	{ "debuginfod", "", LIVE | ONLY(REPORT), VALUE_NONE, FIELD(debuginfod),
	  .help = "Download debug files from the servers in DEBUGINFOD_URLS. Without this psamp "
		  "never uses the network." },
	{ "sudo", "", LIVE, VALUE_NONE, FIELD(sudo),
	  .help = "Elevate psamp alone. COMMAND runs as you, with your environment, and you own "
		  "the output." },
	{ "elevated", "", LIVE, VALUE_TEXT, FIELD(elevated), "LINK", .help = NULL },
	{ "json", "", ONLY(DUMP) | READING | ONLY(DOCTOR), VALUE_NONE, FIELD(json),
	  .help = "Print JSON." },
	{ "all", "", ONLY(CONFIG), VALUE_NONE, FIELD(all),
	  .help = "Print every setting, with its description, its default and where its value came "
		  "from." },
	{ "config", "", ALL, VALUE_TEXT, FIELD(config), "FILE",
	  .help = "Read settings from there, and not from PSAMP_CONFIG_FILE or ~/.psamp.cfg." },
	{ "quiet", "q", ALL, VALUE_NONE, FIELD(quiet),
	  .help = "No progress line or summary; findings and errors still show." },
	{ "verbose", "v", ALL, VALUE_NONE, FIELD(verbose),
	  .help = "Print the whole summary, as in summary.txt, and every frame of every thread." },
	{ "color", "", ALL, VALUE_CHOICE, FIELD(colour), "WHEN", .choices = colours,
	  .help = "Bold headings; auto means on a terminal, unless NO_COLOR is set.", .initial = "auto" },
	{ "help", "h", ALL, VALUE_NONE, FIELD(help), .help = "Print this." },
	{ "version", "", ALL, VALUE_NONE, FIELD(version), .help = "Print the version." },
	{ 0 },
};

const struct command_info command_table[COMMAND_COUNT] = {
	[RUN] = {
		"run", "[--] COMMAND [ARG...]", "Run a command, and record where its time goes",
		"Samples COMMAND and its descendants, writes a zip, and prints a summary on stderr. "
		"Exits with COMMAND's status; 124 if psamp ended it, 3 for --fail-on, 126 or 127 if "
		"it could not be run, and 125 if psamp failed. Send psamp SIGRTMIN for a dump, and "
		"SIGRTMIN+1 to save a zip and go on.",
		"psamp run -- ./app input.txt\n"
		"psamp run -F 999 --view cpu -o app.svg -- ./app\n"
		"psamp run --trace '^parse_' -- ./app\n"
		"psamp run --rate 0 --stall-timeout 5m -o hang.zip -- make test\n",
		run_main,
	},
	[ATTACH] = {
		"attach", "PID...", "Record live processes, and say why they hang",
		"Samples for 10 s unless -d says otherwise, writes a zip, and prints a summary. It "
		"ends early on Ctrl-C, and without -d if a deadlock is proved and nothing else moves. "
		"With --keep or --rotate it goes on until it is ended. SIGRTMIN+1 saves a zip.",
		"psamp attach 1234\n"
		"psamp attach -d 1m -o server.zip 1234\n"
		"psamp attach --keep 10m -o server.zip 1234\n",
		attach_main,
	},
	[DUMP] = {
		"dump", "PID... | CORE", "Print a verdict and every thread's stack",
		"Equal stacks are grouped. It writes no file, and takes at most half a second to "
		"tell a hang from a slow moment. An argument that is not a number is a core file, which "
		"may be compressed; - is stdin.",
		"psamp dump 1234\n"
		"psamp dump --json --no-lines 1234\n"
		"psamp dump core.1234 --exe build/app\n",
		dump_main,
	},
	[TOP] = {
		"top", "PID...", "Watch threads, waits and the hottest functions live",
		"Any finding is on top. It redraws each second until q or Ctrl-C. The arrow keys choose "
		"a thread, Enter opens its stack, and s changes the order. If stdout is no "
		"terminal, it prints one screen after another.",
		"psamp top 1234\n"
		"psamp top -d 3 1234 > threads.txt\n",
		top_main,
	},
	[REPORT] = {
		"report", "FILE", "Print a zip's summary, or convert it",
		"FILE may also be the folder that a zip was unpacked into, or a zip around it. "
		"With --debug-dir or --debuginfod, it names a stripped recording afresh, by build id.",
		"psamp report app.zip\n"
		"psamp report app.zip --view cpu -o app.svg\n"
		"psamp report app.zip --from 2s --to 3s --table functions\n"
		"psamp report app.zip --debug-dir symbols -o named.zip\n",
		report_main,
	},
	[DIFF] = {
		"diff", "OLD NEW", "Say what got slower or faster between two zips",
		"Prints the functions whose own time changed most, and tells changes from sampling "
		"noise. -o writes a differential flamegraph, or folded stacks with both times.",
		"psamp diff old.zip new.zip\n"
		"psamp diff old.zip new.zip --fail-above 10 -o diff.svg\n",
		diff_main,
	},
	[MERGE] = {
		"merge", "-o OUT FILE...", "Join the zips of ranks or periods, and rocprof's output",
		"Puts them on one timeline, and groups the ranks by where they were, the odd ones "
		"first. FILE is a zip, a journal, a folder or zip of zips, or rocprof's database, "
		"results.json, CSV or folder.",
		"psamp merge -o job.zip job-rank*.zip\n"
		"psamp merge -o both.zip app.zip 1234_results.db\n",
		merge_main,
	},
	[RECOVER] = {
		"recover", "JOURNAL", "Make the zip of a psamp that was killed",
		"JOURNAL is the output's name with .partial added. It is left in place.",
		"psamp recover app.zip.partial\n",
		recover_main,
	},
	[CONFIG] = {
		"config", "", "Print a configuration file with the settings in force",
		"Every option is also a setting. A flag beats PSAMP_RATE in the environment, which "
		"beats `rate = 50` in the file.",
		"psamp config > psamp.cfg\n"
		"psamp config --all\n",
		config_main,
	},
	[DOCTOR] = {
		"doctor", "[PID]", "Say what will and will not work here",
		"Tries each thing that psamp needs on a child of its own, and checks PID if given.",
		"psamp doctor\n"
		"psamp doctor 1234\n",
		doctor_main,
	},
	[REWRITE] = {
		"rewrite", "-o OUT --trace REGEX FILE", "Make a copy of a program or library that traces itself",
		"Run alone, the copy leaves a zip a moment after it ends, through this psamp or else one "
		"on PATH. With neither, it leaves a journal for `psamp recover`. FILE is never changed.",
		"psamp rewrite -o app.inst --trace '^parse_' ./app\n"
		"psamp rewrite -o inst/libdb.so.1 --trace '^db_' -e PSAMP_OUTPUT=db.zip libdb.so.1\n",
		rewrite_main,
	},
};
// clang-format on
