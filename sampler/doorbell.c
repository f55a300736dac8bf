#include "sampler/doorbell.h"

#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>

#include "core/thread.h"

#define LISTENER_STACK_BYTES (256 * KIB)

int doorbell_start_listener(pthread_t *listener, void *(*work)(void *), void *argument)
{
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, LISTENER_STACK_BYTES);
	int errnum = thread_create(listener, &attributes, work, argument);
	pthread_attr_destroy(&attributes);
	return errnum;
}

void doorbell_listen(struct doorbell *doorbell, uint32_t *count, const atomic_bool *is_closing)
{
	for (uint32_t heard = 0; !*is_closing;) {
		syscall(SYS_futex, count, FUTEX_WAIT, heard, &(struct timespec){ .tv_sec = 1 });
		uint32_t now = __atomic_load_n(count, __ATOMIC_ACQUIRE);
		if (now != heard && !*is_closing) {
			doorbell->has_rung = true;
			pthread_kill(doorbell->thread, SIGCHLD);
		}
		heard = now;
	}
}

void doorbell_join_listener(pthread_t listener, uint32_t *count)
{
	__atomic_fetch_add(count, 1, __ATOMIC_SEQ_CST);
	syscall(SYS_futex, count, FUTEX_WAKE, INT_MAX);
	pthread_join(listener, NULL);
}
