#include "cli/config_file.h"
#include "cli/manual/manual.h"
#include "core/profile.h"
#include "core/verdict.h"

static void add_words(struct text *out, const char *words)
{
	for (const char *at = words; *at; at++) {
		if ((*at == '.' || *at == '\'') && (!out->len || out->at[out->len - 1] == '\n'))
			text_add(out, "\\&");
		if (*at == '-')
			text_char(out, '\\');
		if (*at == '`')
			text_add(out, "\\(dq");
		else
			text_char(out, *at);
	}
}

static void add_line(struct text *out, const char *before, const char *words)
{
	text_add(out, before);
	add_words(out, words);
	text_char(out, '\n');
}

static void add_entry(struct text *out, const char *term, const char *words)
{
	add_line(out, ".TP\n.B ", term);
	add_line(out, "", words);
}

static void write_commands(struct text *out)
{
	text_add(out, ".SH COMMANDS\n");
	for (const struct command_info *info = command_table; info < command_table + COMMAND_COUNT;
	     info++) {
		scoped_free char *words = must_format("%s. %s", info->summary, info->details);
		text_printf(out, ".TP\n\\fBpsamp %s\\fR [OPTION...]%s", info->name,
			    *info->operands ? " " : "");
		add_line(out, "", info->operands);
		add_line(out, "", words);
		text_add(out, ".IP\n.EX\n");
		add_words(out, info->examples);
		text_add(out, ".EE\n");
	}
}

static void write_option(struct text *out, const struct setting *setting)
{
	text_add(out, ".TP\n");
	for (const char *letter = setting->letters; *letter; letter++)
		text_printf(out, "\\fB\\-%c\\fR, ", *letter);
	text_add(out, "\\fB\\-\\-");
	add_words(out, setting->name);
	text_printf(out, "\\fR%s%s\n", setting->value_name ? " " : "", setting->value_name ?: "");
	scoped_text help = { 0 };
	write_setting_help(&help, setting);
	const char *before = " For ";
	for (int id = 0; id < COMMAND_COUNT && setting->commands != (1U << COMMAND_COUNT) - 1;
	     id++) {
		if (setting_is_for(setting, (enum command_id)id)) {
			text_printf(&help, "%s%s%s", before, command_table[id].name,
				    setting->commands >> id == 1 ? "." : "");
			before = ", ";
		}
	}
	add_line(out, "", help.at);
}

// It has no default, so that the compiler asks for the meaning of a new verdict.
static const char *verdict_meaning(enum verdict verdict)
{
	switch (verdict) {
	case VERDICT_DEADLOCK:
		return "Threads wait for each other in a cycle.";
	case VERDICT_ABANDONED_LOCK:
		return "A thread waits for a lock whose owner is gone.";
	case VERDICT_GPU_STALL:
		return "A thread waits for GPU work that is not advancing.";
	case VERDICT_IO_STALL:
		return "A thread stays in uninterruptible sleep, as on a dead file system.";
	case VERDICT_STOPPED:
		return "The process is stopped by a signal, a debugger or a frozen cgroup.";
	case VERDICT_SPINNING:
		return "Threads use CPU time in a loop that only waits.";
	case VERDICT_WAITING:
		return "The program makes no progress. A healthy server with no clients gets this verdict too.";
	case VERDICT_RUNNING:
		return "The program makes progress.";
	case VERDICT_EXITED:
		return "The program ended by itself.";
	case VERDICT_UNKNOWN:
		return "psamp could read too little to tell.";
	case FINDING_CRASH:
		return "A thread crashed. psamp sees this with --catch-crash, or in a core file.";
	case FINDING_DEAD_RANK:
		return "A rank of a parallel job has crashed, been killed or exited too early.";
	case FINDING_ODD_RANK:
		return "A parallel job makes no progress, and its ranks are in different places.";
	case VERDICT_COUNT:
		break;
	}
	return "";
}

static void write_verdicts(struct text *out)
{
	add_line(
		out, ".SH VERDICTS\n",
		"A report starts with a verdict: one word for the state of the program when psamp last examined it. The verdict is the first of these that applies. Those from gpu-stall to spinning apply only while nothing else makes progress.");
	for (int verdict = 0; verdict < VERDICT_COUNT; verdict++) {
		if (verdict == FINDING_CRASH)
			add_line(
				out, ".PP\n",
				"A finding is one problem that psamp has found, with the threads that it involves. Its kind is one of the words from deadlock to waiting, or one of these:");
		add_entry(out, verdict_words[verdict], verdict_meaning((enum verdict)verdict));
	}
	add_line(out, ".PP\n", "Each finding says how sure psamp is:");
	add_entry(
		out, certainty_words[CERTAINTY_PROVED],
		"psamp read from the program or the kernel who holds what each thread waits for. None of the waits can time out, and none of the threads ran in the meantime.");
	add_entry(
		out, certainty_words[CERTAINTY_LIKELY],
		"Part of the evidence is inferred, such as the holder of a lock that records no owner. psamp reports such a finding only once it has lasted.");
	add_entry(
		out, certainty_words[CERTAINTY_POSSIBLE],
		"The threads are stuck unless another thread, a timeout or a signal handler ends a wait. Such a finding does not count for the verdict or for --fail-on.");
}

static void write_permissions(struct text *out)
{
	add_line(
		out, ".SH PERMISSIONS\n",
		"run needs no privilege. attach, dump and top need the kernel's permission to trace the process. If the kernel refuses, psamp names the cause and the fix. `psamp doctor PID` checks ahead of time.");
	add_entry(
		out, "Yama's ptrace_scope is 1, as on Ubuntu",
		"Use --sudo. Or start the job with `psamp run --rate 0`, and send that psamp SIGRTMIN when you want a dump.");
	add_entry(out, "The process is another user's, is not dumpable, or is hidden by hidepid",
		  "Use --sudo.");
	add_entry(out, "A container lacks CAP_SYS_PTRACE, or its seccomp filter denies ptrace",
		  "Start the container with --cap-add SYS_PTRACE.");
	add_entry(
		out, "gdb or strace is attached",
		"No fix is needed. psamp names the tracer, and reads blocked threads without stopping them.");
	add_line(
		out, ".PP\n",
		"Prefer `psamp run --sudo` to `sudo psamp run`. With --sudo, COMMAND runs as you and with your environment, and you own the output.");
}

static void write_signals(struct text *out)
{
	text_add(out, ".SH SIGNALS\n");
	add_entry(
		out, "SIGINT, SIGTERM, SIGHUP, SIGQUIT",
		"run passes the signal on to COMMAND, and ends when COMMAND ends. attach writes its zip and ends.");
	add_entry(out, "SIGUSR1, SIGUSR2", "run passes the signal on to COMMAND.");
	add_entry(out, "SIGRTMIN",
		  "run and attach print the verdict and every stack on stderr, and go on.");
	add_entry(
		out, "SIGRTMIN+1",
		"run and attach save a zip of what they have recorded, and go on. From a shell, send it with `kill -s RTMIN+1 PID`, where PID is psamp's.");
}

void write_man_page(struct text *out)
{
	text_add(out, ".TH PSAMP 1 \"\" \"psamp " PSAMP_VERSION "\" \"User Commands\"\n");
	add_line(out, ".SH NAME\n", "psamp - sampling profiler and hang diagnoser");
	add_line(out, ".SH SYNOPSIS\n", "psamp COMMAND [OPTION...] ...");
	add_line(
		out, ".SH DESCRIPTION\n",
		"psamp says where a Linux process's time goes and why it is stuck, from outside it. A recording is a zip of CSV tables, with a summary, flamegraphs and a report that a browser opens.");
	write_commands(out);
	text_add(out, ".SH OPTIONS\n");
	for (const struct setting *setting = setting_table; setting->name; setting++)
		if (setting->help)
			write_option(out, setting);
	write_verdicts(out);
	write_permissions(out);
	write_signals(out);
	add_line(
		out, ".SH ENVIRONMENT\n",
		"Each option is also a variable, such as PSAMP_STALL_TIMEOUT. A flag beats a variable, which beats the file that --config or PSAMP_CONFIG_FILE names, or else \\(ti/.psamp.cfg.");
	add_line(
		out, ".SH EXIT STATUS\n",
		"run has the statuses given above. The others exit 0 when they did their job, whatever the verdict; 1 on failure; 2 on bad usage; and 3 if --fail-on or --fail-above was met.");
	add_line(
		out, ".SH SEE ALSO\n",
		"The manual, which starts at share/doc/psamp/README.md under the prefix that psamp is installed in.");
}
