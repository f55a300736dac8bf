#include "cli/saver.h"

#include <malloc.h>
#include <sys/prctl.h>

#include "cli/options.h"
#include "core/thread.h"
#include "report/analysis/period.h"
#include "report/producer/producer.h"
#include "report/text/rank_findings.h"

static void store_findings(struct saving *saving)
{
	vec_each(look, &saving->looks)
		kept_add_finding(saving->findings, *look);
	// That file matters only if psamp is killed, and the journal tells of a full disk.
	struct error ignored;
	if (saving->looks.len && saving->store && output_find_folder(saving->store, false))
		output_write(saving->store, *saving->findings, VIEW_DEFAULT, &ignored);
	vec_fini(&saving->looks);
	saving->kept.findings = *saving->findings;
}

static void write_output(struct saving *saving)
{
	scoped_profile *profile = kept_join(&saving->kept);
	producer_finish(&saving->producer, profile);
	if (saving->is_period)
		profile_start_with_period(profile);
	profile_compare_ranks(profile);
	profile->own_code = saving->settings->own;
	profile_filter(profile, &saving->settings->filter);
	output_find_folder(saving->output, false);
	saving->is_written =
		output_write(saving->output, profile, view_from(saving->settings), &saving->err);
}

static void *save(void *argument)
{
	struct saving *saving = argument;
	store_findings(saving);
	if (saving->kept.current)
		write_output(saving);
	producer_finish(&saving->producer, NULL);
	malloc_trim(0);
	saving->is_done = true;
	return NULL;
}

static void *run(void *saving)
{
	prctl(PR_SET_NAME, "psamp-saver");
	return save(saving);
}

void saving_start(struct saving *saving)
{
	// Else glibc raises this with each large block that is freed, and the next period's tables
	// leave holes in the heap as they grow.
	mallopt(M_MMAP_THRESHOLD, 256 * KIB);
	saving->has_thread = thread_create(&saving->thread, NULL, run, saving) == 0;
	if (!saving->has_thread)
		save(saving);
}

void saving_wait(struct saving *saving)
{
	if (saving->has_thread)
		pthread_join(saving->thread, NULL);
	saving->has_thread = false;
}
