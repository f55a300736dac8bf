#include "sampler/stop/repair.h"

#include <errno.h>

#include "sampler/proc/descriptor.h"
#include "sampler/stop/set_uid.h"
#include "sampler/stop/transfer.h"

static bool is_socket(int tid, uint64_t fd)
{
	struct stat st;
	return descriptor_stat(tid, (int)fd, &st) && S_ISSOCK(st.st_mode);
}

static bool can_start_again(int tid, const struct call *call)
{
	switch (call->number) {
	case SYS_read:
	case SYS_readv:
	case SYS_preadv2:
	case SYS_write:
	case SYS_writev:
	case SYS_pwritev2:
	case SYS_sendfile:
		return is_socket(tid, call->args[0]);
	case SYS_splice:
		return is_socket(tid, call->args[0]) || is_socket(tid, call->args[2]);
	default:
		return call_fails_on_stop(call->number);
	}
}

enum repair repair_stop(const struct tracer *tracer, const struct trace_event *event,
			const struct stopped_regs *stop)
{
	// Unless the trace is held, an exec that it could spoil has an event of its own.
	if (tracer->holding ? stop_ends_an_exec(stop) : event->at_exec)
		return set_uid_restore(event->tid, stop, tracer->holding);
	// A job stop spoils these calls without psamp too.
	if (stop->call.number == NO_CALL || event->kind == TRACE_JOB_STOPPED ||
	    (event->kind == TRACE_SIGNALLED && event->signal == SIGSTOP))
		return REPAIR_NONE;
	if (stop->result > 0)
		return transfer_finish(event->tid, stop);
	if (transfer_has_lost_its_file(event->tid, stop)) {
		tracer_set_result(event->tid, -EBADF);
		return HARM_SHORT_TRANSFER;
	}
	if (stop->result != -EINTR)
		return REPAIR_NONE;
	if (!can_start_again(event->tid, &stop->call))
		return event->kind == TRACE_INTERRUPTED ? HARM_INTERRUPTED : REPAIR_NONE;
	// Unlike a plain restart, this one still gives EINTR if a signal handler runs.
	tracer_set_result(event->tid, RESTART_UNLESS_HANDLED);
	return REPAIR_RESTARTED;
}

void repair_note(struct notes *notes, int tid, const struct call *call, enum repair repair)
{
	const char *name = call_name(call->number);
	struct task_stat stat = { .name = "?" };
	if (repair > HARM_NEAR_MISS)
		task_stat_read(tid, tid, &stat);
	switch (repair) {
	case REPAIR_NONE:
	case HARM_NEAR_MISS:
		break;
	case REPAIR_RESTARTED:
		notes_add(notes, "call-restarted",
			  "a sample interrupted %s, and psamp made it start again", name);
		break;
	case REPAIR_FINISHED:
		notes_add(notes, "transfer-finished",
			  "a sample interrupted %s, and psamp made it move the rest", name);
		break;
	case REPAIR_EXEC_REPEATED:
		notes_add(
			notes, "exec-repeated",
			"a sample met the start of a set-uid program, and psamp made it start again with its rights");
		break;
	case HARM_SHORT_TRANSFER:
	case HARM_REPAIR_REFUSED:
		notes_add(notes, "short-transfer",
			  "a sample made %s return a short count in \"%s\"; --no-stop avoids this",
			  name, stat.name);
		break;
	case HARM_INTERRUPTED:
		notes_add(notes, "call-interrupted",
			  "a sample made %s fail with EINTR in \"%s\"; --no-stop avoids this", name,
			  stat.name);
		break;
	case HARM_RIGHTS_LOST:
		notes_add(
			notes, "set-uid-lost",
			"a sample met the start of the set-uid program %s, which then ran without its rights; --no-stop avoids this",
			stat.name);
		break;
	case HARM_RIGHTS_MAYBE_LOST:
		notes_add(
			notes, "set-uid-lost",
			"a sample met the start of %s, which psamp may not read; if it is set-uid, it ran without its rights; --no-stop avoids this",
			stat.name);
		break;
	}
}
