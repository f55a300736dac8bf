// From a journal that is being written to packets, where rows fall into different windows.
#include "core/io.h"
#include "core/journal.h"
#include "report/formats/perfetto/stream.h"
#include "report/producer/fields.h"
#include "report/producer/follower.h"
#include "tests/unit/unit.h"

struct scene {
	struct journal journal;
	struct follower *follower;
	struct stream *stream;
	struct map tracks, flows; // numbered as they first appear
	struct text events;
};

static int set_up(void **state)
{
	struct scene *scene = *state = must_calloc(1, sizeof(*scene));
	journal_init(&scene->journal, open_bytes("", 0));
	journal_add(&scene->journal, TABLE_PROCESSES, &(struct process_row){ 1, .pid = 7 });
	journal_add(&scene->journal, TABLE_THREADS, &(struct thread_row){ 1, 1, .tid = 7 });
	scene->follower = follower_new(scene->journal.fd);
	scene->stream = stream_new(follower_profile(scene->follower));
	return 0;
}

static int tear_down(void **state)
{
	scoped_free struct scene *scene = *state;
	stream_free(scene->stream);
	follower_free(scene->follower);
	close(scene->journal.fd);
	journal_fini(&scene->journal);
	map_fini(&scene->tracks);
	map_fini(&scene->flows);
	text_fini(&scene->events);
	return 0;
}

static void add_call(struct scene *scene, const char *domain, int64_t start_ns, int64_t end_ns)
{
	journal_add(&scene->journal, TABLE_RANGES,
		    &(struct range_row){ 1, 1, domain, "call", start_ns, .end_ns = end_ns });
}

static void add_kernel(struct scene *scene, int64_t submit_ns, int64_t start_ns, int64_t end_ns)
{
	journal_add(&scene->journal, TABLE_GPU_KERNELS,
		    &(struct gpu_kernel_row){ 1, 1, .kernel = "kernel", "finished", submit_ns,
					      start_ns, end_ns });
}

static struct follower_state read_up_to(struct scene *scene, int64_t time_ns)
{
	journal_add(&scene->journal, RECORD_CLOCK, &(struct clock_record){ .time_ns = time_ns });
	journal_flush(&scene->journal);
	return follower_read(scene->follower);
}

static int number_of(struct map *numbers, uint64_t id)
{
	return (int)map_number(numbers, id, 0, &(bool){ false });
}

// "a(10>1 a)20": on the first track a slice begins at 10, where the first flow starts, and ends at
// 20. "<1" would end that flow, and "a!10" is an instant.
static const char *window(struct scene *scene, int64_t until_ns, struct span span)
{
	read_up_to(scene, until_ns);
	follower_advance(scene->follower, until_ns, false);
	follower_show(scene->follower, span, false);
	stream_add_window(scene->stream, 0);
	struct text *packets = stream_packets(scene->stream), *out = &scene->events;
	text_truncate(out, 0);
	struct cursor in = cursor_over(packets->at, packets->len);
	for (struct field packet; field_next(&in, &packet);) {
		struct cursor event = field_find(packet.bytes, 11).bytes;
		if (!event.size)
			continue;
		text_printf(out, "%s%c%c%d", out->len ? " " : "",
			    'a' - 1 + number_of(&scene->tracks, field_find(event, 11).value),
			    "?()!"[field_find(event, 9).value],
			    (int)field_find(packet.bytes, 8).value);
		for (struct field flow; field_next(&event, &flow);)
			if (flow.number == 47 || flow.number == 48)
				text_printf(out, "%c%d", flow.number == 47 ? '>' : '<',
					    number_of(&scene->flows, flow.value));
	}
	text_truncate(packets, 0);
	return text_string(out);
}

static const struct span always = { 0, FOREVER };

static void a_late_call_shares_a_track_only_if_it_nests(void **state)
{
	struct scene *scene = *state;
	add_call(scene, "function", 10, 20);
	add_call(scene, "function", 30, 40);
	assert_string_equal(window(scene, 50, always), "a(10 a)20 a(30 a)40");
	add_call(scene, "function", 25, 60);
	assert_string_equal(window(scene, 70, always), "a(25 a)60");
	add_call(scene, "function", 15, 80);
	assert_string_equal(window(scene, 90, always), "b(15 b)80");
	add_call(scene, "function", 25, 100);
	assert_string_equal(window(scene, 110, always), "c(25 c)100");
}

static void a_call_encloses_any_number_of_earlier_ones(void **state)
{
	struct scene *scene = *state;
	for (int64_t at = 1000; at < 101000; at += 10)
		add_call(scene, "function", at, at + 5);
	window(scene, 200000, always);
	add_call(scene, "function", 999, 200001);
	assert_string_equal(window(scene, 300000, always), "a(999 a)200001");
}

static void work_is_linked_to_a_call_that_was_sent_before(void **state)
{
	struct scene *scene = *state;
	add_call(scene, "hip", 10, 20);
	add_kernel(scene, 15, 40, 60);
	assert_string_equal(window(scene, 50, always), "a(10>1 a)20");
	assert_string_equal(window(scene, 70, always), "b(40<1 b)60");
	add_kernel(scene, 16, 60, 80);
	assert_string_equal(window(scene, 90, always), "c!16>2 b(60<2 b)80");
}

static void rows_are_cut_to_a_session(void **state)
{
	struct scene *scene = *state;
	add_call(scene, "function", 1, 5);
	add_call(scene, "function", 6, 40);
	add_kernel(scene, 7, 8, 15);
	add_kernel(scene, 31, 32, 33);
	assert_string_equal(window(scene, 50, (struct span){ 10, 30 }), "a(10 a)15 b(10 b)30");
}

static void a_stack_waits_for_its_names_and_then_costs_nothing(void **state)
{
	struct scene *scene = *state;
	struct journal *journal = &scene->journal;
	journal_add(journal, RECORD_SITE, &(struct site_record){ .site = 1 });
	journal_add(journal, TABLE_STACKS, &(struct stack_row){ 1, .frame = 1 });
	journal_add(journal, RECORD_SIGHTING,
		    &(struct sighting_record){ 1, 10, .state = STATE_SLEEPING, .stack = 1 });
	assert_int_equal(read_up_to(scene, SECOND).settled_ns, 10);
	journal_add(journal, RECORD_NAME, &(struct name_record){ 1, .function = "main" });
	assert_true(read_up_to(scene, SECOND).settled_ns > SECOND / 2);
	assert_string_equal(window(scene, 50, always), "a(10 b(10");
	assert_string_equal(window(scene, 70, always), "");
	assert_int_equal(follower_profile(scene->follower)->tables[TABLE_SAMPLES].len, 0);
	journal_add(journal, RECORD_SIGHTING, &(struct sighting_record){ 1, .time_ns = 80 });
	assert_string_equal(window(scene, 90, always), "a)80 b)80");
}

int main(void)
{
#define IN_SCENE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
	const struct CMUnitTest tests[] = {
		IN_SCENE(a_late_call_shares_a_track_only_if_it_nests),
		IN_SCENE(a_call_encloses_any_number_of_earlier_ones),
		IN_SCENE(work_is_linked_to_a_call_that_was_sent_before),
		IN_SCENE(rows_are_cut_to_a_session),
		IN_SCENE(a_stack_waits_for_its_names_and_then_costs_nothing),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
