#include "core/definitions.h"
#include "core/io.h"
#include "core/replay.h"
#include "report/text/diagnostics.h"
#include "tests/unit/unit.h"

enum {
	TICKS = 3000,
	SITES = 50,
	BLOCK = 4096
};

// Thread 1 is idle at site 1 throughout. Thread 2 is at another site at each tick.
static int64_t site_at(int64_t thread, int64_t tick)
{
	return thread == 1 ? 1 : 2 + tick % SITES;
}

static void add_sighting(struct journal *journal, int64_t thread, int64_t tick)
{
	int64_t site = site_at(thread, tick);
	if (tick < SITES) {
		journal_add(journal, RECORD_SITE, &(struct site_record){ site, 1, site });
		journal_add(journal, TABLE_STACKS, &(struct stack_row){ site, .frame = site });
	}
	journal_add(journal, RECORD_SIGHTING,
		    &(struct sighting_record){ thread, tick * MILLISECOND, tick, 0, STATE_SLEEPING,
					       NULL, site, .unwind = UNWIND_COMPLETE });
}

static void write_journal(struct text *out)
{
	scoped_fd fd = open_bytes("", 0);
	struct journal journal;
	journal_init(&journal, fd);
	journal_add(&journal, TABLE_PROCESSES, &(struct process_row){ .process = 1 });
	journal_add(&journal, TABLE_MODULES, &(struct module_row){ .module = 1, .path = "m" });
	for (int64_t thread = 1; thread <= 2; thread++)
		journal_add(&journal, TABLE_THREADS,
			    &(struct thread_row){ .thread = thread, .process = 1, .name = "t" });
	add_sighting(&journal, 1, 0);
	for (int64_t tick = 0; tick < TICKS; tick++) {
		add_sighting(&journal, 2, tick);
		if (tick % 20 == 0)
			journal_add(&journal, RECORD_CLOCK,
				    &(struct clock_record){ tick * MILLISECOND, tick });
	}
	journal_add(&journal, RECORD_END, &(struct clock_record){ TICKS * MILLISECOND, TICKS });
	journal_flush(&journal);
	journal_fini(&journal);
	assert_true(read_rest(fd, out, SIZE_MAX));
}

struct outcome {
	int64_t ticks[3], lost_ticks, holes;
};

// Checks that every sample is true.
static struct outcome recover(const void *bytes, size_t size)
{
	scoped_fd fd = open_bytes(bytes, size);
	struct journal journal;
	struct error err;
	assert_true(journal_init_existing(&journal, fd, "", &err));
	scoped_profile *profile = journal_replay(&journal, 0);
	assert_true(profile_check(profile, &err));
	struct outcome outcome = { 0 };
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		const struct frame_row *leaf = profile_leaf(profile, sample->stack);
		outcome.ticks[sample->thread] += sample->count;
		assert_int_equal(sample->duration_ns, sample->count * MILLISECOND);
		if (same_string(leaf->function, LOST_NAME)) {
			outcome.lost_ticks += sample->count;
			continue;
		}
		assert_true(sample->thread == 1 || sample->count == 1);
		assert_int_equal(leaf->address,
				 site_at(sample->thread, sample->time_ns / MILLISECOND));
	}
	table_each(diagnostic_row, row, &profile->tables[TABLE_DIAGNOSTICS])
		outcome.holes += same_string(row->code, DAMAGED_JOURNAL);
	return outcome;
}

static void one_bad_block_costs_only_its_own_time(void **state)
{
	scoped_text whole = { 0 };
	write_journal(&whole);
	assert_int_equal(recover(whole.at, whole.len).ticks[2], TICKS);
	uint64_t seed = 1;
	for (size_t at = 0; at + BLOCK < whole.len; at += 331) {
		scoped_free char *bytes = memcpy(must_malloc(whole.len), whole.at, whole.len);
		for (size_t i = 0; i < BLOCK; i++)
			bytes[at + i] = (char)(at % 2 ? random_below(&seed, 256) : 0);
		struct outcome outcome = recover(bytes, whole.len);
		assert_int_equal(outcome.holes, 1);
		assert_int_equal(outcome.lost_ticks, 0);
		assert_in_range(outcome.ticks[1], TICKS * 8 / 10, TICKS - 1);
		assert_in_range(outcome.ticks[2], TICKS * 8 / 10, TICKS - 1);
	}
}

static void a_flipped_bit_and_missing_bytes_are_damage_and_a_cut_is_not(void **state)
{
	scoped_text whole = { 0 };
	write_journal(&whole);
	for (size_t at = JOURNAL_EMPTY_SIZE; at < whole.len / 2; at += 331) {
		assert_int_equal(recover(whole.at, at).holes, 0);
		whole.at[at] ^= 4;
		assert_int_equal(recover(whole.at, whole.len).holes, 1);
		whole.at[at] ^= 4;
		scoped_text shorter = { 0 };
		text_bytes(&shorter, whole.at, at);
		text_bytes(&shorter, whole.at + at + BLOCK, whole.len - at - BLOCK);
		assert_int_equal(recover(shorter.at, shorter.len).holes, 1);
	}
}

static void definitions_that_are_lost_twice_get_a_marker(void **state)
{
	scoped_text whole = { 0 };
	write_journal(&whole);
	memset(whole.at, 0, whole.len / 2);
	struct outcome outcome = recover(whole.at, whole.len);
	assert_in_range(outcome.ticks[2], TICKS * 4 / 10, TICKS * 6 / 10);
	assert_int_equal(outcome.lost_ticks, outcome.ticks[1] + outcome.ticks[2]);
}

static void frames_of_another_journal_are_damage(void **state)
{
	scoped_text whole = { 0 }, other = { 0 };
	write_journal(&whole);
	write_journal(&other);
	memcpy(whole.at + whole.len / 2, other.at + whole.len / 2, BLOCK);
	struct outcome outcome = recover(whole.at, whole.len);
	assert_int_equal(outcome.holes, 1);
	assert_in_range(outcome.ticks[2], TICKS * 8 / 10, TICKS * 95 / 100);
}

static void no_limit_hides_a_harm(void **state)
{
	scoped_profile *profile = profile_new();
	static const char *const codes[] = { "call-restarted", "exec-repeated",	   "short-transfer",
					     "set-uid-lost",   "call-interrupted", "other" };
	for (size_t i = 0; i < ARRAY_SIZE(codes); i++)
		profile_diagnose(profile, codes[i], 1, codes[i]);
	scoped_text text = { 0 };
	write_diagnostics(&text, profile, 1);
	assert_string_equal(text.at, "  short-transfer\n  set-uid-lost\n  call-interrupted\n"
				     "  call-restarted\n  and 2 more, in diagnostics.csv\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_bad_block_costs_only_its_own_time),
		cmocka_unit_test(a_flipped_bit_and_missing_bytes_are_damage_and_a_cut_is_not),
		cmocka_unit_test(definitions_that_are_lost_twice_get_a_marker),
		cmocka_unit_test(frames_of_another_journal_are_damage),
		cmocka_unit_test(no_limit_hides_a_harm),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
