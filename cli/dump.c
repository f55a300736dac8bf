#include "cli/github.h"
#include "cli/live.h"
#include "cli/recording.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "report/formats/dump_json.h"
#include "report/text/look_text.h"

int dump_main(const struct settings *settings)
{
	struct error err;
	scoped(sampler_config_fini) struct sampler_config config;
	int status = live_prepare(settings, &config);
	if (status)
		return status;
	sigset_t original;
	signals_block(&original);
	signal(SIGCHLD, SIG_DFL);
	config.one_look = true;
	struct sampler *sampler = sampler_new(&config, &err);
	if (!sampler)
		return complain(&err, EXIT_FAILED);
	scoped(recording_fini) struct recording recording;
	if (!recording_start(&recording, settings, sampler, NULL, &err))
		return complain(&err, EXIT_FAILED);
	for (struct sampler_event event; !recording.looked && !recording.stuck;)
		recording_wait(&recording, -1, FOREVER, &event);
	// No thread is held any more, so Ctrl-C and the like may do as they usually do.
	sigaddset(&original, SIGCHLD);
	pthread_sigmask(SIG_SETMASK, &original, NULL);
	recording_collect(&recording);
	if (recording.stuck) {
		say_harms(recording.profile);
		return EXIT_FAILED;
	}
	scoped_text text = { 0 };
	if (settings->json)
		write_dump_json(&text, recording.profile);
	else
		write_dump_text(&text, recording.profile, wants_colour(settings, STDOUT_FILENO));
	if (!print_text(STDOUT_FILENO, &text))
		return EXIT_FAILED;
	github_report(recording.profile, NULL);
	return recording.failed_on ? EXIT_FINDING : 0;
}
