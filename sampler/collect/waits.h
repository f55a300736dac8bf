// From a thread's system call to what it waits for.
#pragma once

#include "sampler/system.h"

// A wait in io_uring_enter; and a poll that only the other ends of its pipes can end.
extern const struct wait_kind wait_ring, wait_poll_on_pipes;

// From the thread's latest sighting. It finds only the holders that cost next to nothing.
void thread_decode_wait(struct thread *thread, const struct thread_copy *copy);

// Makes the owner of its object, read afresh, the wait's holder if that is in the same process.
// Returns the owner's token.
uint64_t thread_read_owner(struct thread *thread);

// Makes that descriptor the object of the thread's wait. False if it is not open.
bool wait_use_descriptor(struct thread *thread, int fd, struct descriptor *descriptor);

// The descriptors that a thread's poll, select or epoll call waits on, from the lowest. False if
// they cannot be read.
bool thread_list_polled(const struct thread *thread, struct ids *fds);

// Not a serial port, nor a pseudo-terminal through which it talks to another program.
bool is_users_terminal(const struct thread *thread, const struct descriptor *descriptor);
