#include "cli/options.h"
#include "cli/shim.h"
#include "cli/terminal.h"
#include "report/formats/json.h"
#include "sampler/checkup.h"

static const char *const status_words[] = {
	[CHECK_OK] = "ok", [CHECK_LIMITED] = "limited", [CHECK_FAILED] = "failed"
};

static void write_json(struct text *out, const struct checks *checks)
{
	json_open(out, NULL, '{');
	json_integer(out, "format_version", FORMAT_VERSION);
	json_open(out, "checks", '[');
	vec_each(check, checks) {
		json_open(out, NULL, '{');
		json_string(out, "name", check->name);
		json_string(out, "status", status_words[check->status]);
		json_string(out, "message", check->result.text);
		json_close(out, '}');
	}
	text_add(out, "]}\n");
}

static void check_gpu(struct checks *checks)
{
	struct check check = { .name = "gpu", .status = CHECK_LIMITED };
	scoped_free char *shim = shim_find(&check.result);
	if (access("/dev/kfd", F_OK) < 0) {
		check.status = CHECK_OK;
		error_set(&check.result, 0,
			  "there is no /dev/kfd, so no AMD GPU; `psamp run` loads no shim");
	} else if (access("/dev/kfd", R_OK | W_OK) < 0) {
		error_set(
			&check.result, 0,
			"you may not open /dev/kfd, so no program of yours can use the GPU; join its group, usually render");
	} else if (shim) {
		check.status = CHECK_OK;
		error_set(&check.result, 0, "`psamp run` records kernels through %s", shim);
	}
	vec_push(checks, check);
}

int doctor_main(const struct settings *settings)
{
	struct error err;
	scoped_vec struct ids pids = { 0 };
	if (!pids_from(settings, &pids, &err))
		return complain(&err, EXIT_USAGE);
	scoped_vec struct checks checks = { 0 };
	check_machine(&checks);
	check_gpu(&checks);
	vec_each(pid, &pids)
		check_process(&checks, *pid);
	scoped_text text = { 0 };
	if (settings->json)
		write_json(&text, &checks);
	for (size_t i = 0; !settings->json && i < checks.len; i++) {
		text_printf(&text, "%-8s %-11s ", status_words[checks.at[i].status],
			    checks.at[i].name);
		text_printable(&text, checks.at[i].result.text);
		text_char(&text, '\n');
	}
	return print_text(STDOUT_FILENO, &text) ? 0 : EXIT_FAILED;
}
