// The tables of the zip, format 1. Columns are only ever added, at the right.
#include "core/profile.h"

const char *const state_words[] = { "", "running", "sleeping", "uninterruptible", "stopped", NULL };
const char *const unwind_words[] = { "none", "truncated", "inferred", "complete", NULL };
const char *const frame_kind_words[] = { "native", "inline", "python", "jit", "marker",
					 "shell",  "kernel", "java",   NULL };
const char *const certainty_words[] = { "", "likely", "proved", "possible", NULL };
const char *const role_words[] = { "", "housekeeping", "worker", "server", NULL };
const char *const class_words[] = { "", "lock", "data", "exit", "wake", "outside", "idle", NULL };
const char *const operation_words[] = { "",	 "send",   "receive", "collective",
					"other", "finish", "outside", NULL };

static const struct column meta_columns[] = {
	COLUMN(meta_row, key, TEXT, .is_word = true),
	COLUMN(meta_row, value, TEXT),
};

static const struct column host_columns[] = {
	COLUMN(host_row, host, KEY, .target = TABLE_HOSTS),
	COLUMN(host_row, name, TEXT),
	COLUMN(host_row, kernel, TEXT),
	COLUMN(host_row, boottime_at_zero_ns, INTEGER),
};

static const struct column process_columns[] = {
	COLUMN(process_row, process, KEY, .target = TABLE_PROCESSES),
	COLUMN(process_row, host, KEY, .target = TABLE_HOSTS),
	COLUMN(process_row, pid, INTEGER),
	COLUMN(process_row, parent, KEY, .target = TABLE_PROCESSES),
	COLUMN(process_row, rank, INTEGER),
	COLUMN(process_row, command, TEXT),
	COLUMN(process_row, start_ns, INTEGER, .is_instant = true),
	COLUMN(process_row, end_ns, INTEGER, .is_instant = true),
	COLUMN(process_row, exit_status, INTEGER),
	COLUMN(process_row, name, TEXT, .optional = true),
	COLUMN(process_row, role, TEXT, .is_word = true, .optional = true),
	COLUMN(process_row, last_look_ns, INTEGER, .optional = true, .is_instant = true),
	COLUMN(process_row, test, TEXT, .optional = true),
	COLUMN(process_row, title, TEXT, .optional = true),
	COLUMN(process_row, forked, INTEGER, .optional = true),
	COLUMN(process_row, world_size, INTEGER, .optional = true),
	COLUMN(process_row, serial, INTEGER, .optional = true),
};

static const struct column thread_columns[] = {
	COLUMN(thread_row, thread, KEY, .target = TABLE_THREADS),
	COLUMN(thread_row, process, KEY, .target = TABLE_PROCESSES, .required = true),
	COLUMN(thread_row, tid, INTEGER),
	COLUMN(thread_row, name, TEXT),
	COLUMN(thread_row, start_ns, INTEGER, .is_instant = true),
	COLUMN(thread_row, end_ns, INTEGER, .is_instant = true),
	COLUMN(thread_row, cpu_ns, INTEGER),
	COLUMN(thread_row, system_ns, INTEGER, .optional = true),
	COLUMN(thread_row, namespace_tid, INTEGER, .optional = true),
	COLUMN(thread_row, runqueue_ns, INTEGER, .optional = true),
	COLUMN(thread_row, idle, INTEGER, .optional = true),
	COLUMN(thread_row, minor_faults, INTEGER, .optional = true),
	COLUMN(thread_row, major_faults, INTEGER, .optional = true),
	COLUMN(thread_row, serial, INTEGER, .optional = true),
};

static const struct column sample_columns[] = {
	COLUMN(sample_row, time_ns, INTEGER, .is_instant = true),
	COLUMN(sample_row, duration_ns, INTEGER),
	COLUMN(sample_row, cpu_ns, INTEGER),
	COLUMN(sample_row, count, INTEGER),
	COLUMN(sample_row, thread, KEY, .target = TABLE_THREADS, .required = true),
	COLUMN(sample_row, state, WORD, .words = state_words),
	COLUMN(sample_row, syscall, TEXT, .is_word = true),
	COLUMN(sample_row, stack, KEY, .target = TABLE_STACKS),
	COLUMN(sample_row, unwind, WORD, .words = unwind_words),
	COLUMN(sample_row, idle, INTEGER, .optional = true),
	COLUMN(sample_row, fault, INTEGER, .optional = true),
	COLUMN(sample_row, rss_bytes, INTEGER, .optional = true),
};

static const struct column stack_columns[] = {
	COLUMN(stack_row, stack, KEY, .target = TABLE_STACKS),
	COLUMN(stack_row, parent, KEY, .target = TABLE_STACKS),
	COLUMN(stack_row, frame, KEY, .target = TABLE_FRAMES, .required = true),
};

static const struct column frame_columns[] = {
	COLUMN(frame_row, frame, KEY, .target = TABLE_FRAMES),
	COLUMN(frame_row, kind, WORD, .words = frame_kind_words),
	COLUMN(frame_row, function, TEXT),
	COLUMN(frame_row, file, TEXT),
	COLUMN(frame_row, line, INTEGER),
	COLUMN(frame_row, module, KEY, .target = TABLE_MODULES),
	COLUMN(frame_row, address, ADDRESS),
};

static const struct column module_columns[] = {
	COLUMN(module_row, module, KEY, .target = TABLE_MODULES),
	COLUMN(module_row, path, TEXT),
	COLUMN(module_row, build_id, TEXT),
	COLUMN(module_row, symbols, TEXT, .is_word = true),
	COLUMN(module_row, interpreter, TEXT, .optional = true),
};

static const struct column function_columns[] = {
	COLUMN(function_row, function, TEXT),	      COLUMN(function_row, file, TEXT),
	COLUMN(function_row, module_name, TEXT),      COLUMN(function_row, self_cpu_ns, INTEGER),
	COLUMN(function_row, total_cpu_ns, INTEGER),  COLUMN(function_row, self_wall_ns, INTEGER),
	COLUMN(function_row, total_wall_ns, INTEGER),
};

static const struct column object_columns[] = {
	COLUMN(object_row, object, KEY, .target = TABLE_OBJECTS),
	COLUMN(object_row, process, KEY, .target = TABLE_PROCESSES),
	COLUMN(object_row, kind, TEXT, .is_word = true),
	COLUMN(object_row, name, TEXT),
	COLUMN(object_row, address, ADDRESS),
	COLUMN(object_row, call, TEXT, .optional = true),
	COLUMN(object_row, operation, WORD, .words = operation_words, .optional = true),
	COLUMN(object_row, peer, INTEGER, .optional = true, .may_be_minus_one = true),
	COLUMN(object_row, tag, INTEGER, .optional = true, .may_be_minus_one = true),
	COLUMN(object_row, communicator, TEXT, .optional = true),
};

static const struct column wait_columns[] = {
	COLUMN(wait_row, start_ns, INTEGER, .is_instant = true),
	COLUMN(wait_row, end_ns, INTEGER, .is_instant = true),
	COLUMN(wait_row, thread, KEY, .target = TABLE_THREADS, .required = true),
	COLUMN(wait_row, object, KEY, .target = TABLE_OBJECTS, .required = true),
	COLUMN(wait_row, stack, KEY, .target = TABLE_STACKS),
	COLUMN(wait_row, holder_process, KEY, .target = TABLE_PROCESSES),
	COLUMN(wait_row, holder_thread, KEY, .target = TABLE_THREADS),
	COLUMN(wait_row, holder_stack, KEY, .target = TABLE_STACKS),
	COLUMN(wait_row, certainty, WORD, .words = certainty_words),
	COLUMN(wait_row, finding, KEY, .target = TABLE_FINDINGS),
	COLUMN(wait_row, description, TEXT, .optional = true),
	COLUMN(wait_row, wait_channel, TEXT, .optional = true),
	COLUMN(wait_row, kernel_stack, TEXT, .optional = true),
	COLUMN(wait_row, class, WORD, .words = class_words, .optional = true),
	COLUMN(wait_row, timeout_ns, INTEGER, .optional = true, .may_be_minus_one = true),
	COLUMN(wait_row, descriptor, INTEGER, .optional = true),
	COLUMN(wait_row, direction, TEXT, .is_word = true, .optional = true),
	COLUMN(wait_row, endpoint, TEXT, .optional = true),
	COLUMN(wait_row, peer_endpoint, TEXT, .optional = true),
	COLUMN(wait_row, role, WORD, .words = role_words, .optional = true),
	COLUMN(wait_row, longest_ns, INTEGER, .optional = true),
	COLUMN(wait_row, since_ns, INTEGER, .optional = true, .is_instant = true),
};

static const struct column finding_columns[] = {
	COLUMN(finding_row, finding, KEY, .target = TABLE_FINDINGS),
	COLUMN(finding_row, time_ns, INTEGER, .is_instant = true),
	COLUMN(finding_row, kind, TEXT, .is_word = true),
	COLUMN(finding_row, cause, TEXT, .is_word = true),
	COLUMN(finding_row, certainty, WORD, .words = certainty_words),
	COLUMN(finding_row, threads, TEXT),
	COLUMN(finding_row, summary, TEXT),
	COLUMN(finding_row, advice, TEXT, .optional = true),
};

static const struct column counter_columns[] = {
	COLUMN(counter_row, time_ns, INTEGER, .is_instant = true),
	COLUMN(counter_row, host, KEY, .target = TABLE_HOSTS),
	COLUMN(counter_row, scope, TEXT, .is_word = true),
	COLUMN(counter_row, id, INTEGER),
	COLUMN(counter_row, name, TEXT, .is_word = true),
	COLUMN(counter_row, value, INTEGER),
	COLUMN(counter_row, unit, TEXT, .is_word = true),
};

static const struct column gpu_columns[] = {
	COLUMN(gpu_row, gpu, KEY, .target = TABLE_GPUS),
	COLUMN(gpu_row, host, KEY, .target = TABLE_HOSTS),
	COLUMN(gpu_row, node, INTEGER),
	COLUMN(gpu_row, name, TEXT),
	COLUMN(gpu_row, architecture, TEXT),
	COLUMN(gpu_row, index, INTEGER, .optional = true),
};

static const struct column gpu_kernel_columns[] = {
	COLUMN(gpu_kernel_row, process, KEY, .target = TABLE_PROCESSES),
	COLUMN(gpu_kernel_row, thread, KEY, .target = TABLE_THREADS),
	COLUMN(gpu_kernel_row, gpu, KEY, .target = TABLE_GPUS),
	COLUMN(gpu_kernel_row, queue, INTEGER),
	COLUMN(gpu_kernel_row, kernel, TEXT, .is_subject = true),
	COLUMN(gpu_kernel_row, status, TEXT, .is_word = true),
	COLUMN(gpu_kernel_row, submit_ns, INTEGER, .is_instant = true),
	COLUMN(gpu_kernel_row, start_ns, INTEGER, .is_instant = true),
	COLUMN(gpu_kernel_row, end_ns, INTEGER, .is_instant = true),
	COLUMN(gpu_kernel_row, grid_x, INTEGER),
	COLUMN(gpu_kernel_row, grid_y, INTEGER),
	COLUMN(gpu_kernel_row, grid_z, INTEGER),
	COLUMN(gpu_kernel_row, workgroup_x, INTEGER),
	COLUMN(gpu_kernel_row, workgroup_y, INTEGER),
	COLUMN(gpu_kernel_row, workgroup_z, INTEGER),
	COLUMN(gpu_kernel_row, stack, KEY, .target = TABLE_STACKS, .optional = true),
};

static const struct column gpu_copy_columns[] = {
	COLUMN(gpu_copy_row, process, KEY, .target = TABLE_PROCESSES),
	COLUMN(gpu_copy_row, thread, KEY, .target = TABLE_THREADS),
	COLUMN(gpu_copy_row, direction, TEXT, .is_word = true),
	COLUMN(gpu_copy_row, source_gpu, KEY, .target = TABLE_GPUS),
	COLUMN(gpu_copy_row, destination_gpu, KEY, .target = TABLE_GPUS),
	COLUMN(gpu_copy_row, bytes, INTEGER),
	COLUMN(gpu_copy_row, start_ns, INTEGER, .is_instant = true),
	COLUMN(gpu_copy_row, end_ns, INTEGER, .is_instant = true),
	COLUMN(gpu_copy_row, submit_ns, INTEGER, .is_instant = true, .optional = true),
	COLUMN(gpu_copy_row, name, TEXT, .optional = true),
};

static const struct column gpu_counter_columns[] = {
	COLUMN(gpu_counter_row, process, KEY, .target = TABLE_PROCESSES),
	COLUMN(gpu_counter_row, gpu, KEY, .target = TABLE_GPUS),
	COLUMN(gpu_counter_row, kernel, TEXT, .is_subject = true),
	COLUMN(gpu_counter_row, start_ns, INTEGER, .is_instant = true),
	COLUMN(gpu_counter_row, counter, TEXT),
	COLUMN(gpu_counter_row, value, REAL),
};

static const struct column range_columns[] = {
	COLUMN(range_row, process, KEY, .target = TABLE_PROCESSES),
	COLUMN(range_row, thread, KEY, .target = TABLE_THREADS),
	COLUMN(range_row, domain, TEXT, .is_word = true),
	COLUMN(range_row, name, TEXT),
	COLUMN(range_row, start_ns, INTEGER, .is_instant = true),
	COLUMN(range_row, end_ns, INTEGER, .is_instant = true),
	COLUMN(range_row, bytes, INTEGER, .optional = true),
	COLUMN(range_row, arguments, TEXT, .optional = true),
	COLUMN(range_row, result, TEXT, .optional = true),
};

static const struct column diagnostic_columns[] = {
	COLUMN(diagnostic_row, code, TEXT, .is_word = true),
	COLUMN(diagnostic_row, count, INTEGER),
	COLUMN(diagnostic_row, message, TEXT),
};

static const struct column task_columns[] = {
	COLUMN(task_row, time_ns, INTEGER, .is_instant = true),
	COLUMN(task_row, process, KEY, .target = TABLE_PROCESSES, .required = true),
	COLUMN(task_row, name, TEXT),
	COLUMN(task_row, awaits, TEXT),
	COLUMN(task_row, stack, KEY, .target = TABLE_STACKS),
	COLUMN(task_row, finding, KEY, .target = TABLE_FINDINGS, .optional = true),
	COLUMN(task_row, kind, TEXT, .is_word = true, .optional = true),
	COLUMN(task_row, state, TEXT, .optional = true),
	COLUMN(task_row, holder, TEXT, .optional = true),
	COLUMN(task_row, role, WORD, .words = role_words, .optional = true),
	COLUMN(task_row, thread, KEY, .target = TABLE_THREADS, .optional = true),
	COLUMN(task_row, started, KEY, .target = TABLE_STACKS, .optional = true),
	COLUMN(task_row, leads, INTEGER, .optional = true),
};

static const struct column departure_columns[] = {
	COLUMN(departure_row, time_ns, INTEGER, .is_instant = true),
	COLUMN(departure_row, process, KEY, .target = TABLE_PROCESSES, .required = true),
	COLUMN(departure_row, kind, TEXT, .is_word = true),
	COLUMN(departure_row, id, INTEGER),
	COLUMN(departure_row, name, TEXT),
	COLUMN(departure_row, end_ns, INTEGER, .is_instant = true),
	COLUMN(departure_row, failed, INTEGER),
	COLUMN(departure_row, description, TEXT),
	COLUMN(departure_row, stack, KEY, .target = TABLE_STACKS),
};

static const struct column local_columns[] = {
	COLUMN(local_row, time_ns, INTEGER, .is_instant = true),
	COLUMN(local_row, thread, KEY, .target = TABLE_THREADS, .required = true),
	COLUMN(local_row, depth, INTEGER),
	COLUMN(local_row, function, TEXT),
	COLUMN(local_row, name, TEXT),
	COLUMN(local_row, value, TEXT),
};

static const struct column gpu_summary_columns[] = {
	COLUMN(gpu_summary_row, kernel, TEXT),	    COLUMN(gpu_summary_row, count, INTEGER),
	COLUMN(gpu_summary_row, finished, INTEGER), COLUMN(gpu_summary_row, total_ns, INTEGER),
	COLUMN(gpu_summary_row, mean_ns, INTEGER),  COLUMN(gpu_summary_row, min_ns, INTEGER),
	COLUMN(gpu_summary_row, max_ns, INTEGER),
};

static const struct column line_columns[] = {
	COLUMN(line_row, file, TEXT),	   COLUMN(line_row, line, INTEGER),
	COLUMN(line_row, function, TEXT),  COLUMN(line_row, calls_into, TEXT),
	COLUMN(line_row, cpu_ns, INTEGER), COLUMN(line_row, active_wall_ns, INTEGER),
};

static const struct column episode_columns[] = {
	COLUMN(episode_row, start_ns, INTEGER, .is_instant = true),
	COLUMN(episode_row, end_ns, INTEGER, .is_instant = true),
	COLUMN(episode_row, kind, TEXT, .is_word = true),
	COLUMN(episode_row, thread, KEY, .target = TABLE_THREADS, .required = true),
	COLUMN(episode_row, object, KEY, .target = TABLE_OBJECTS),
	COLUMN(episode_row, stack, KEY, .target = TABLE_STACKS),
	COLUMN(episode_row, holder_thread, KEY, .target = TABLE_THREADS),
	COLUMN(episode_row, holder_stack, KEY, .target = TABLE_STACKS),
};

static const struct column call_columns[] = {
	COLUMN(call_row, process, KEY, .target = TABLE_PROCESSES, .required = true),
	COLUMN(call_row, domain, TEXT, .is_word = true),
	COLUMN(call_row, function, TEXT, .is_subject = true),
	COLUMN(call_row, module_name, TEXT),
	COLUMN(call_row, count, INTEGER),
	COLUMN(call_row, timed, INTEGER),
	COLUMN(call_row, total_ns, INTEGER),
	COLUMN(call_row, self_ns, INTEGER),
	COLUMN(call_row, min_ns, INTEGER),
	COLUMN(call_row, p50_ns, INTEGER),
	COLUMN(call_row, p99_ns, INTEGER),
	COLUMN(call_row, max_ns, INTEGER),
	COLUMN(call_row, cut, INTEGER, .optional = true),
	COLUMN(call_row, bytes, INTEGER, .optional = true),
};

static const struct column open_call_columns[] = {
	COLUMN(open_call_row, time_ns, INTEGER, .is_instant = true),
	COLUMN(open_call_row, thread, KEY, .target = TABLE_THREADS, .required = true),
	COLUMN(open_call_row, function, TEXT),
	COLUMN(open_call_row, module_name, TEXT),
	COLUMN(open_call_row, elapsed_ns, INTEGER),
};

static const struct column connection_columns[] = {
	COLUMN(connection_row, time_ns, INTEGER, .is_instant = true),
	COLUMN(connection_row, process, KEY, .target = TABLE_PROCESSES, .required = true),
	COLUMN(connection_row, endpoint, TEXT),
	COLUMN(connection_row, peer_endpoint, TEXT),
	COLUMN(connection_row, unsent_bytes, INTEGER),
};

const struct schema table_schemas[TABLE_COUNT] = {
	[TABLE_META] = SCHEMA("meta", meta_row, meta_columns),
	[TABLE_HOSTS] = SCHEMA("hosts", host_row, host_columns, .keyed = true),
	[TABLE_PROCESSES] = SCHEMA("processes", process_row, process_columns, .keyed = true),
	[TABLE_THREADS] = SCHEMA("threads", thread_row, thread_columns, .keyed = true),
	[TABLE_SAMPLES] = SCHEMA("samples", sample_row, sample_columns, .streamed = true),
	[TABLE_STACKS] = SCHEMA("stacks", stack_row, stack_columns, .keyed = true),
	[TABLE_FRAMES] = SCHEMA("frames", frame_row, frame_columns, .keyed = true),
	[TABLE_MODULES] = SCHEMA("modules", module_row, module_columns, .keyed = true),
	[TABLE_FUNCTIONS] = SCHEMA("functions", function_row, function_columns, .derived = true),
	[TABLE_OBJECTS] = SCHEMA("objects", object_row, object_columns, .keyed = true),
	[TABLE_WAITS] = SCHEMA("waits", wait_row, wait_columns, .streamed = true),
	[TABLE_FINDINGS] = SCHEMA("findings", finding_row, finding_columns, .keyed = true),
	[TABLE_COUNTERS] = SCHEMA("counters", counter_row, counter_columns, .streamed = true),
	[TABLE_GPUS] = SCHEMA("gpus", gpu_row, gpu_columns, .keyed = true),
	[TABLE_GPU_KERNELS] =
		SCHEMA("gpu_kernels", gpu_kernel_row, gpu_kernel_columns, .streamed = true),
	[TABLE_GPU_COPIES] = SCHEMA("gpu_copies", gpu_copy_row, gpu_copy_columns, .streamed = true),
	[TABLE_RANGES] = SCHEMA("ranges", range_row, range_columns, .streamed = true),
	[TABLE_DIAGNOSTICS] = SCHEMA("diagnostics", diagnostic_row, diagnostic_columns),
	[TABLE_TASKS] = SCHEMA("tasks", task_row, task_columns, .optional = true),
	[TABLE_GPU_SUMMARY] = SCHEMA("gpu_summary", gpu_summary_row, gpu_summary_columns,
				     .optional = true, .derived = true),
	[TABLE_DEPARTURES] =
		SCHEMA("departures", departure_row, departure_columns, .optional = true),
	[TABLE_LOCALS] = SCHEMA("locals", local_row, local_columns, .optional = true),
	[TABLE_LINES] = SCHEMA("lines", line_row, line_columns, .optional = true, .derived = true),
	[TABLE_EPISODES] = SCHEMA("episodes", episode_row, episode_columns, .optional = true,
				  .streamed = true),
	[TABLE_CALLS] = SCHEMA("calls", call_row, call_columns, .optional = true),
	[TABLE_OPEN_CALLS] =
		SCHEMA("open_calls", open_call_row, open_call_columns, .optional = true),
	[TABLE_GPU_COUNTERS] = SCHEMA("gpu_counters", gpu_counter_row, gpu_counter_columns,
				      .optional = true, .streamed = true),
	[TABLE_CONNECTIONS] =
		SCHEMA("connections", connection_row, connection_columns, .optional = true),
};

const char *table_names[TABLE_COUNT + 1];

__attribute__((constructor)) static void list_table_names(void)
{
	for (int id = 0; id < TABLE_COUNT; id++)
		table_names[id] = table_schemas[id].name;
}
