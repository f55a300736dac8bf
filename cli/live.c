#include "cli/live.h"

#include "cli/signals.h"
#include "cli/sudo.h"
#include "cli/terminal.h"

int live_prepare(const struct settings *settings, struct sampler_config *config)
{
	struct error err;
	scoped_text path = { 0 };
	if (!sampler_config_from(settings, config, &err) ||
	    !output_name_from(settings, "", 0, &path, &err))
		return complain(&err, EXIT_USAGE);
	return sudo_elevate(settings, &err) ? 0 : complain(&err, EXIT_FAILED);
}

void live_suspend(struct sampler *sampler, int signal)
{
	sampler_pause(sampler);
	clear_progress();
	signals_raise_default(signal);
	sampler_resume(sampler);
}
