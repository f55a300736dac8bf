#include "cli/flight.h"
#include "cli/linger.h"
#include "cli/list.h"
#include "cli/live.h"
#include "cli/printer.h"
#include "cli/recording.h"
#include "cli/signals.h"
#include "cli/terminal.h"

#define DEFAULT_DURATION_NS (10 * SECOND)

// Returns whether the signal asks for the end.
static bool handle_signal(struct recording *recording, int signal)
{
	if (signal == SIGRTMIN)
		sampler_request_dump(recording->sampler);
	else if (signal == SIGNAL_TO_SAVE)
		flight_ask_to_save(recording->flight);
	else if (signal_is_job_stop(signal))
		live_suspend(recording->sampler, signal);
	else if (signal_asks_to_end(signal))
		linger_hurry();
	return signal_asks_to_end(signal);
}

static void record(struct recording *recording, int signal_fd)
{
	const struct settings *settings = recording->settings;
	int64_t duration_ns = settings->duration_ns >= 0	? settings->duration_ns
			      : settings_have_periods(settings) ? FOREVER
								: DEFAULT_DURATION_NS;
	bool timed = settings->duration_ns >= 0 || duration_ns == FOREVER;
	int64_t end_ns = time_after(time_after(now_ns(), settings->delay_ns), duration_ns);
	for (bool over = false; !over && !recording->stuck && now_ns() < end_ns;) {
		struct sampler_event event;
		struct signalfd_siginfo info;
		if (recording_wait(recording, signal_fd, end_ns, &event))
			over = event.kind == EVENT_ALL_GONE ||
			       (event.kind == EVENT_SETTLED && !timed);
		while (signals_next(signal_fd, &info))
			over |= handle_signal(recording, (int)info.ssi_signo);
	}
	recording_request_finish(recording, false);
	for (struct sampler_event event; !recording->looked && !recording->stuck;)
		recording_wait(recording, -1, FOREVER, &event);
}

int attach_main(const struct settings *settings)
{
	struct error err;
	scoped(sampler_config_fini) struct sampler_config config;
	int status = live_prepare(settings, &config);
	if (status)
		return status;
	if (settings->list && !settings->self_traced)
		return list_processes(settings, &config.pids);
	signals_block(NULL);
	printer_defer();
	printer_start();
	scoped_fd signal_fd = signals_open();
	struct sampler *sampler = sampler_new(&config, &err);
	if (!sampler)
		return complain(&err, EXIT_FAILED);
	int pid;
	const char *name = sampler_first_process(sampler, &pid)->name;
	scoped(recording_fini) struct recording recording;
	if (!recording_start(&recording, settings, sampler, name, pid, &err))
		return complain(&err, EXIT_FAILED);
	record(&recording, signal_fd);
	recording_allow_interrupt(&recording);
	recording_collect(&recording);
	recording_save(&recording, false);
	recording_print_summary(&recording, NULL);
	recording_deliver(&recording);
	recording_print_place(&recording);
	return !recording.saved ? EXIT_FAILED : recording.failed_on ? EXIT_FINDING : 0;
}
