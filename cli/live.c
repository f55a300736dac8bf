#include "cli/live.h"

#include "cli/failure.h"
#include "cli/printer.h"
#include "cli/signals.h"
#include "cli/sudo.h"
#include "cli/terminal.h"
#include "sampler/proc/procfs.h"

int live_prepare(const struct settings *settings, struct sampler_config *config)
{
	struct error err;
	scoped_text path = { 0 };
	if (!sampler_config_from(settings, config, &err) ||
	    !output_name_from(settings, "", 0, &path, &err))
		return complain(&err, EXIT_USAGE);
	if (!sudo_elevate(settings, &err))
		return complain(&err, EXIT_FAILED);
	// `top` has no recording to keep.
	if (settings->command != TOP)
		failure_guard(NULL);
	procfs_raise_file_limit();
	return 0;
}

void live_suspend(struct sampler *sampler, int signal)
{
	sampler_pause(sampler);
	clear_progress();
	printer_settle();
	signals_raise_default(signal);
	sampler_resume(sampler);
}
