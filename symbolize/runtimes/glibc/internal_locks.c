#include "symbolize/runtimes/glibc/internal_locks.h"

#include "symbolize/runtimes/glibc/calls.h"
#include "symbolize/x86_64/callees.h"

enum {
	OWN_FRAMES = 12 // from the futex call out to the function that the program called
};

#define LOCK(what)                                                                                 \
	{                                                                                          \
		"internal-lock", CLASS_LOCK, "wants", .noun = "the C library's " what              \
	}

static const struct wait_kind unknown_lock = LOCK("lock");

// Each with the functions that take it. The innermost of these on the stack says which it is.
// clang-format off
static const struct known_lock {
	struct wait_kind kind;
	const char *const *calls;
} known_locks[] = {
	{ LOCK("time zone lock"), NAMES("localtime", "localtime_r", "gmtime", "gmtime_r", "ctime",
		"ctime_r", "mktime", "timegm", "timelocal", "tzset", "strftime", "strftime_l", "tz_convert") },
	{ LOCK("syslog lock"), NAMES("syslog", "vsyslog", "syslog_chk", "vsyslog_chk", "openlog", "closelog") },
	{ LOCK("lock on exit handlers"), NAMES("exit", "quick_exit", "cxa_atexit", "cxa_at_quick_exit",
		"cxa_finalize", "on_exit") },
	{ LOCK("lock on fork handlers"), NAMES("fork", "libc_fork", "register_atfork", "unregister_atfork") },
	{ LOCK("lock on the environment"), NAMES("setenv", "putenv", "unsetenv", "clearenv") },
	{ LOCK("lock on random numbers"), NAMES("rand", "random", "srand", "srandom", "initstate", "setstate") },
	{ LOCK("lock on thread stacks"), NAMES("pthread_create", "pthread_create_2_1", "pthread_join",
		"pthread_detach") },
	{ LOCK("lock on character sets"), NAMES("iconv_open", "iconv_close") },
	{ LOCK("lock on a directory stream"), NAMES("readdir", "readdir64", "rewinddir", "seekdir") },
	{ LOCK("lock on name look-ups"), NAMES("getaddrinfo", "getnameinfo", "gethostbyname", "gethostbyaddr",
		"getpwnam", "getpwuid", "getpwnam_r", "getpwuid_r", "getgrnam", "getgrgid", "getgrnam_r",
		"getgrgid_r", "getservbyname") },
	// It has an owner but for a few instructions, where a signal may land.
	{ LOCK("lock on a stream"), NAMES("printf", "fprintf", "vprintf", "vfprintf", "printf_chk", "fprintf_chk",
		"vfprintf_chk", "puts", "fputs", "putc", "fputc", "putchar", "fwrite", "fflush", "fgets",
		"fread", "getc", "fopen", "fopen64", "fclose", "flockfile") },
};
// clang-format on

static const struct object_reader reader;

const struct wait_kind *glibc_found_internal_lock(struct futex *futex)
{
	struct thread_view *thread = futex->thread;
	thread->object.reader = &reader;
	for (size_t depth = 0; depth < OWN_FRAMES && glibc_has_frame(frame_at(thread, depth));
	     depth++) {
		for (size_t i = 0; i < ARRAY_SIZE(known_locks); i++) {
			thread->object.call = glibc_find_name(thread, depth, known_locks[i].calls);
			if (thread->object.call)
				return futex_found(futex, &known_locks[i].kind, 0);
		}
	}
	return futex_found(futex, &unknown_lock, 0);
}

static const char *const *calls_of(const struct wait_kind *kind)
{
	for (size_t i = 0; i < ARRAY_SIZE(known_locks); i++)
		if (kind == &known_locks[i].kind)
			return known_locks[i].calls;
	return NULL;
}

// One of the library's variables is known by the code that refers to it, with or without names.
struct lock {
	struct module *module; // NULL if it is not such a variable
	uint64_t vaddr;
	const char *const *calls; // may be NULL
};

static struct lock lock_of(const struct thread_view *waiter)
{
	struct lock lock = { .calls = calls_of(waiter->wait.kind) };
	for (size_t depth = 0; depth < OWN_FRAMES && !lock.module; depth++) {
		struct frame frame = frame_at(waiter, depth);
		if (!glibc_has_frame(frame))
			break;
		lock.vaddr = waiter->call.args[0] - frame_bias(waiter, frame);
		if (lock.vaddr < module_image(frame.module)->high_vaddr &&
		    x86_function_refers_to(frame.module, frame.address, lock.vaddr))
			lock.module = frame.module;
	}
	return lock;
}

static bool uses(const struct thread_view *thread, size_t depth, const struct lock *lock)
{
	struct frame frame = frame_at(thread, depth);
	if (!lock->module)
		return lock->calls && glibc_find_name(thread, depth, lock->calls);
	return frame.module == lock->module &&
	       x86_function_refers_to(frame.module, frame.address, lock->vaddr);
}

// The call that waits for the lock does not have it, but one that it is inside may.
static size_t depth_outside_call(const struct thread_view *waiter, const struct lock *lock)
{
	size_t depth = 0;
	while (glibc_has_frame(frame_at(waiter, depth)) &&
	       (!frame_is_in_program(frame_at(waiter, depth)) || !depth ||
		!uses(waiter, depth - 1, lock)))
		depth++;
	return depth;
}

static bool is_inside(const struct thread_view *other, const struct thread_view *waiter,
		      const struct lock *lock)
{
	bool waits_too =
		other->object.reader == &reader && other->wait.address == waiter->wait.address;
	for (size_t depth = waits_too ? depth_outside_call(other, lock) : 0;
	     depth < other->backtrace.frames.len; depth++)
		if (uses(other, depth, lock))
			return true;
	return false;
}

// Whether no thread could be inside unseen.
static bool are_all_seen(const struct process_view *process)
{
	vec_each(thread, &process->threads)
		if (!(*thread)->wait.kind || (*thread)->backtrace.quality <= UNWIND_TRUNCATED)
			return false;
	return true;
}

// For one lock at one look, as a thousand threads may want it.
struct insiders {
	int64_t look_ns;
	uint64_t address;
	struct ids tids;
	bool is_variable, are_all_seen;
};

static void insiders_fini(void *state)
{
	vec_fini(&((struct insiders *)state)->tids);
}

static const struct insiders *insiders_of(const struct thread_view *waiter)
{
	static const struct part part = { sizeof(struct insiders), insiders_fini };
	const struct process_view *process = waiter->process;
	struct insiders *insiders = part_of(&process->parts, &part);
	if (insiders->address == waiter->wait.address &&
	    insiders->look_ns == process->context->now->ns)
		return insiders;
	struct lock lock = lock_of(waiter);
	insiders_fini(insiders);
	*insiders = (struct insiders){ process->context->now->ns, waiter->wait.address,
				       .is_variable = lock.module,
				       .are_all_seen = are_all_seen(process) };
	vec_each(other, &process->threads)
		if (is_inside(*other, waiter, &lock))
			vec_push(&insiders->tids, (*other)->tid);
	return insiders;
}

void glibc_examine_internal_lock(struct thread_view *thread)
{
	static const struct cause inherited = {
		"inherited-over-fork", "is in a forked child and wants ",
		", which another thread of the parent held at the fork",
		"between fork and exec call only async-signal-safe functions, or use posix_spawn"
	};
	if (thread->object.reader != &reader)
		return;
	struct wait *wait = &thread->wait;
	const struct insiders *insiders = insiders_of(thread);
	vec_each(tid, &insiders->tids)
		wait_add_holder(wait, (struct holder){ thread->process->pid, .tid = *tid });
	bool is_inherited = insiders->is_variable && !wait->holders.len &&
			    thread->process->is_forked && insiders->are_all_seen;
	wait->certainty = CERTAINTY_LIKELY;
	wait->holders_are_suspects =
		!insiders->is_variable && wait->holders.len &&
		(wait->holders.len > 1 || wait->holders.at->tid != thread->tid);
	wait->owner_fate = is_inherited ? OWNER_LEFT_BY_FORK : OWNER_PRESENT;
	wait->cause = is_inherited ? &inherited : NULL;
}
