// look_often PID LOOKS: the looks of `psamp attach`, with almost no pause between them. One in
// eight is as thorough as a dump's. It prints how many had a finding, and the first of those.
#include "core/journal.h"
#include "sampler/sampler.h"
#include "sampler/watch.h"

#include <signal.h>
#include <stdio.h>

static bool ignore(void *context, const struct trace_event *event)
{
	return false;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	sigset_t child;
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child, NULL);
	procfs_raise_file_limit();

	struct sampler_config config = { .mode = "attach" };
	struct journal journal;
	struct watch watch;
	journal_init(&journal, -1);
	watch_init(&watch, &config);
	watch.observer.listener = ignore;
	watch_begin(&watch, &journal, now_ns());
	tree_add(&watch.tree, (struct origin){ .pid = (int)strtol(argv[1], NULL, 10) });

	long looks = 0, alarms = 0;
	scoped_text first = { 0 };
	for (; looks < strtol(argv[2], NULL, 10) && tree_is_alive(&watch.tree); looks++) {
		watch_look(&watch, looks % 8 == 0);
		// What is only possible comes last, and is no alarm.
		const struct findings *findings = &watch.collector.diagnosis.findings;
		if (findings->len && findings->at[0].certainty != CERTAINTY_POSSIBLE && !alarms++)
			text_printf(&first, "%s: %s\n", findings->at[0].cause,
				    findings->at[0].summary.at);
		tracer_sleep(now_ns() + 200 * MICROSECOND);
	}
	printf("%ld looks, %ld with a finding\n%s", looks, alarms, text_string(&first));
	recorder_finish(watch.observer.recorder, watch.targets.current);
	watch_fini(&watch);
	journal_fini(&journal);
	return 0;
}
