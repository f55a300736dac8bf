#include "core/thread.h"

#include <errno.h>
#include <signal.h>

struct start {
	void *(*work)(void *);
	void *argument;
};

static void *run(void *allocated)
{
	struct start start = *(struct start *)allocated;
	free(allocated);
	// This end of the thread's stack is far from the one that overflows.
	char room[SIGNAL_STACK_BYTES];
	stack_t before;
	sigaltstack(&(stack_t){ .ss_sp = room, .ss_size = sizeof(room) }, &before);
	void *result = start.work(start.argument);
	sigaltstack(&before, NULL);
	return result;
}

int thread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*work)(void *),
		  void *argument)
{
	struct start *start = malloc(sizeof(*start));
	if (!start)
		return ENOMEM;
	*start = (struct start){ work, argument };
	int errnum = pthread_create(thread, attributes, run, start);
	if (errnum)
		free(start);
	return errnum;
}
