#include "symbolize/runtimes/glibc/origin.h"

#include "symbolize/runtimes/frames.h"

// These are POSIX's names and those that C reserves, so they serve a static musl too.
static bool is_librarys_name(const char *name)
{
	// clang-format off
	static const char *const calls[] = {
		"abort", "accept", "clock_nanosleep", "close", "connect", "do_futex_wait",
		"epoll_wait", "exit", "fcntl", "flock", "flockfile", "free", "gsignal", "malloc",
		"nanosleep", "open", "pause", "poll", "ppoll", "pthread_barrier_destroy",
		"pthread_barrier_wait", "pthread_clockjoin_np", "pthread_cond_broadcast",
		"pthread_cond_clockwait", "pthread_cond_destroy", "pthread_cond_signal",
		"pthread_cond_timedwait", "pthread_cond_wait", "pthread_create", "pthread_exit",
		"pthread_join", "pthread_kill", "pthread_mutex_clocklock", "pthread_mutex_lock",
		"pthread_mutex_timedlock", "pthread_mutex_trylock", "pthread_mutex_unlock",
		"pthread_once", "pthread_rwlock_clockrdlock", "pthread_rwlock_clockwrlock",
		"pthread_rwlock_rdlock", "pthread_rwlock_timedrdlock", "pthread_rwlock_timedwrlock",
		"pthread_rwlock_unlock", "pthread_rwlock_wrlock", "pthread_sigmask",
		"pthread_spin_lock", "pthread_timedjoin_np", "raise", "read", "recv", "sched_yield",
		"select", "sem_clockwait", "sem_post", "sem_timedwait", "sem_wait", "send", "sleep",
		"syscall", "usleep", "vfork", "wait", "wait4", "waitpid", "write", NULL
	};
	// clang-format on
	// gfortran calls a module's procedures __module_MOD_name.
	return (symbol_has_prefix_among(name, NAMES("__", "_IO_", "_dl_", "_int_")) &&
		!strstr(name, "_MOD_")) ||
	       symbol_is_among(name, calls);
}

enum code_origin glibc_origin_of(const struct stored_frame *frame)
{
	bool is_library = symbol_has_prefix_among(frame->module_name,
						  NAMES("libc.so", "libc-2.", "libpthread.so",
							"libpthread-2.", "ld-linux-", "ld-2.",
							"libgcc_s", "[vdso]")) ||
			  starts_with(frame->file, "/usr/include/") ||
			  same_string(frame->function, "_start") ||
			  (frame->is_in_static_program && is_librarys_name(frame->function));
	return is_library ? ORIGIN_LIBRARY : ORIGIN_USER;
}
