#include "report/analysis/function_index.h"
#include "report/analysis/gpu_counters.h"
#include "report/analysis/labels.h"
#include "report/analysis/range_index.h"
#include "report/formats/perfetto/parts.h"

// The lanes with that key. If they are new their name is NULL, for the caller to set.
static struct lanes *group_of(struct groups *groups, uint64_t key1, uint64_t key2)
{
	bool added;
	size_t number = map_number(&groups->numbers, key1, key2, &added);
	vec_extend(&groups->list, number);
	return &groups->list.at[number - 1];
}

static void groups_pause(struct groups *groups, struct trace *trace)
{
	vec_each(lanes, &groups->list)
		lanes_pause(lanes, trace);
}

static void groups_finish(struct groups *groups, struct trace *trace)
{
	vec_each(lanes, &groups->list)
		lanes_finish(lanes, trace);
	vec_fini(&groups->list);
	map_fini(&groups->numbers);
}

// An arrow leads from each call of HIP or OpenCL to the work that it gave the GPU.
struct flows {
	struct range_index calls;
	struct map first_of_call; // by thread and start
	VEC(uint64_t) next;	  // of the same call, by flow less `base`
	uint64_t base;
	struct sent_calls *sent;
};

static uint64_t new_flow(struct flows *flows)
{
	vec_push(&flows->next, 0);
	return flows->base + flows->next.len;
}

// 0 if the thread was in no such call.
static uint64_t flow_from_call(struct flows *flows, int64_t thread, int64_t submit_ns)
{
	const struct indexed_range *call =
		thread && submit_ns >= 0 ? range_index_find(&flows->calls, thread, submit_ns)
					 : NULL;
	if (!call)
		return sent_calls_take_flow(flows->sent, thread, submit_ns);
	uint64_t flow = new_flow(flows);
	vec_last(&flows->next) =
		map_get(&flows->first_of_call, (uint64_t)thread, (uint64_t)call->start_ns);
	map_put(&flows->first_of_call, (uint64_t)thread, (uint64_t)call->start_ns, flow);
	return flow;
}

static void add_flows_of_call(struct trace *trace, struct flows *flows,
			      const struct range_row *call)
{
	uint64_t flow =
		map_get(&flows->first_of_call, (uint64_t)call->thread, (uint64_t)call->start_ns);
	if (flow)
		map_remove(&flows->first_of_call, (uint64_t)call->thread, (uint64_t)call->start_ns);
	if (!flow && trace->is_streamed) {
		flow = new_flow(flows);
		sent_calls_add(flows->sent, call, flow);
	}
	for (; flow; flow = flows->next.at[flow - flows->base - 1])
		trace_add_flow(trace, flow, false);
}

static int64_t kernel_name(struct trace *trace, const struct function_index *functions,
			   struct map *names, const char *kernel)
{
	if (!map_get(names, (uintptr_t)kernel, 0))
		map_put(names, (uintptr_t)kernel, 0,
			(uint64_t)trace_name(trace,
					     function_index_kernel_label(functions, kernel)));
	return (int64_t)map_get(names, (uintptr_t)kernel, 0);
}

static void add_launch(struct perfetto *perfetto, const struct gpu_kernel_row *kernel, int64_t name,
		       uint64_t flow)
{
	struct trace *trace = &perfetto->trace;
	int64_t track = (int64_t)map_get(&perfetto->launch_tracks, (uint64_t)kernel->thread, 0);
	if (!track)
		track = trace_add_track(
			trace, (struct track){ .name = "launches",
					       .parent = perfetto->thread_tracks[kernel->thread] });
	map_put(&perfetto->launch_tracks, (uint64_t)kernel->thread, 0, (uint64_t)track);
	trace_open_event(trace, INSTANT, track, kernel->submit_ns, name);
	if (flow)
		trace_add_flow(trace, flow, false);
	trace_close_event(trace);
}

// A fraction goes as text.
static void add_counters(struct trace *trace, const struct launch_counters *counters,
			 const struct gpu_kernel_row *kernel)
{
	for (const struct launch_counter *counter = launch_counters_first(counters, kernel);
	     counter; counter = launch_counters_next(counters, counter)) {
		scoped_text name = { 0 }, digits = { 0 };
		text_printable_cut(&name, counter->name ?: "[unnamed]", 200);
		text_real(&digits, counter->value);
		if (digits.len && digits.len < 19 && !digits.at[strspn(digits.at, "0123456789")])
			trace_add_number(trace, text_string(&name),
					 (int64_t)real_value(counter->value));
		else
			trace_add_text(trace, text_string(&name), digits.at);
	}
}

// One that never finished is drawn from its launch to the end of the recording.
static void add_kernel(struct perfetto *perfetto, struct groups *queues,
		       const struct launch_counters *counters, const struct gpu_kernel_row *kernel,
		       int64_t name, uint64_t flow)
{
	struct trace *trace = &perfetto->trace;
	struct lanes *lanes = group_of(queues, (uint64_t)kernel->queue,
				       (uint64_t)(kernel->process << 32 | kernel->gpu));
	if (!lanes->name) {
		scoped_text title = { 0 };
		write_queue_title(&title, perfetto->profile, kernel);
		*lanes = (struct lanes){ .name = strings_intern(&trace->strings, title.at),
					 .parent = perfetto->process_tracks[kernel->process] };
	}
	bool timed = kernel->start_ns >= 0;
	lanes_open_slice(lanes, trace, timed ? kernel->start_ns : kernel->submit_ns,
			 timed ? kernel->end_ns
			       : profile_meta_integer(perfetto->profile, "duration_ns"),
			 name);
	if (flow)
		trace_add_flow(trace, flow, true);
	trace_add_text(trace, "status", kernel->status);
	trace_add_number(trace, "grid_x", kernel->grid_x);
	trace_add_number(trace, "grid_y", kernel->grid_y);
	trace_add_number(trace, "grid_z", kernel->grid_z);
	add_counters(trace, counters, kernel);
	trace_close_event(trace);
}

static void add_kernels(struct perfetto *perfetto, struct flows *flows)
{
	const struct profile *profile = perfetto->profile;
	if (!profile->tables[TABLE_GPU_KERNELS].len)
		return;
	scoped(function_index_fini) struct function_index functions;
	function_index_init(&functions, profile);
	scoped(launch_counters_fini) struct launch_counters counters;
	launch_counters_init(&counters, profile);
	scoped(map_fini) struct map names = { 0 }, is_stuck = { 0 };
	table_scan_each(gpu_kernel_row, kernel, &profile->tables[TABLE_GPU_KERNELS]) {
		int64_t name = kernel_name(&perfetto->trace, &functions, &names, kernel->kernel);
		bool launched = kernel->thread && kernel->submit_ns >= 0,
		     drawn = kernel->start_ns >= 0;
		// Thousands may wait behind a queue's first unfinished kernel. They show as
		// launches.
		if (!drawn && kernel->submit_ns >= 0 && same_string(kernel->status, "unfinished"))
			map_number(&is_stuck, (uint64_t)kernel->queue, (uint64_t)kernel->process,
				   &drawn);
		uint64_t flow =
			drawn ? flow_from_call(flows, kernel->thread, kernel->submit_ns) : 0;
		if (launched && !flow) {
			flow = drawn ? new_flow(flows) : 0;
			add_launch(perfetto, kernel, name, flow);
		}
		if (drawn)
			add_kernel(perfetto, &perfetto->queues, &counters, kernel, name, flow);
	}
	groups_pause(&perfetto->queues, &perfetto->trace);
}

static void add_copies(struct perfetto *perfetto, struct flows *flows)
{
	struct trace *trace = &perfetto->trace;
	table_scan_each(gpu_copy_row, copy, &perfetto->profile->tables[TABLE_GPU_COPIES]) {
		if (copy->start_ns < 0)
			continue;
		struct lanes *lanes = group_of(&perfetto->copies, (uint64_t)copy->process, 0);
		lanes->name = "GPU copies";
		lanes->parent = perfetto->process_tracks[copy->process];
		lanes_open_slice(lanes, trace, copy->start_ns, copy->end_ns,
				 trace_name(trace, copy->direction ?: "copy"));
		uint64_t flow = flow_from_call(flows, copy->thread, copy->submit_ns);
		if (flow)
			trace_add_flow(trace, flow, true);
		trace_add_number(trace, "bytes", copy->bytes);
		trace_add_text(trace, "name", copy->name);
		trace_close_event(trace);
	}
	groups_pause(&perfetto->copies, trace);
}

static int compare_ranges(const void *first, const void *second)
{
	const struct range_row *a = first, *b = second;
	return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns)
					  : COMPARE(b->end_ns, a->end_ns);
}

static void add_ranges(struct perfetto *perfetto, struct flows *flows)
{
	struct trace *trace = &perfetto->trace;
	scoped_vec VEC(struct range_row) ranges = { 0 };
	table_scan_each(range_row, range, &perfetto->profile->tables[TABLE_RANGES])
		if (range->start_ns >= 0)
			vec_push(&ranges, *range);
	vec_sort(&ranges, compare_ranges);
	vec_each(range, &ranges) {
		int64_t parent = perfetto->thread_tracks[range->thread]
					 ?: perfetto->process_tracks[range->process];
		struct lanes *lanes =
			group_of(&perfetto->domains, (uint64_t)parent, (uintptr_t)range->domain);
		if (!lanes->name)
			*lanes = (struct lanes){ .name = range->domain ?: "ranges",
						 .parent = parent,
						 .nests = true };
		lanes_open_slice(lanes, trace, range->start_ns, range->end_ns,
				 trace_name(trace, range->name ?: "[unnamed]"));
		if (domain_is_gpu_api(range->domain))
			add_flows_of_call(trace, flows, range);
		trace_add_number(trace, "bytes", range->bytes);
		trace_add_text(trace, "arguments", range->arguments);
		trace_add_text(trace, "result", range->result);
		trace_close_event(trace);
	}
	groups_pause(&perfetto->domains, trace);
}

void perfetto_add_gpu_work(struct perfetto *perfetto)
{
	struct flows flows = { .base = perfetto->last_flow, .sent = &perfetto->sent_calls };
	range_index_init(&flows.calls, perfetto->profile, domain_is_gpu_api);
	add_kernels(perfetto, &flows);
	add_copies(perfetto, &flows);
	vec_fini(&flows.calls);
	add_ranges(perfetto, &flows);
	map_fini(&flows.first_of_call);
	perfetto->last_flow += flows.next.len;
	vec_fini(&flows.next);
}

void perfetto_end_gpu_work(struct perfetto *perfetto)
{
	groups_finish(&perfetto->queues, &perfetto->trace);
	groups_finish(&perfetto->copies, &perfetto->trace);
	groups_finish(&perfetto->domains, &perfetto->trace);
	map_fini(&perfetto->launch_tracks);
}
