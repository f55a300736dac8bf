#include "gpu/shim/stacks.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "gpu/shim/channel.h"

enum {
	KERNEL_BITS = 14,
	FIRST_LAUNCHES = 3,
	// Of the time, in parts: for launches at random, and at most for all.
	RANDOM_SHARE = 100,
	TOTAL_SHARE = 20,
	ALLOWANCE_NS = 50000000,
	PATIENCE_NS = 20000000,
};

static _Thread_local uint64_t chosen_id;
static _Thread_local _Atomic uint8_t *chosen_count;
static _Atomic uint8_t asked_for[1 << KERNEL_BITS];
static _Atomic uint64_t launches, due_launch, not_before_ns;
// The thread that has `is_asking` owns the rest.
static atomic_flag is_asking = ATOMIC_FLAG_INIT;
static uint64_t last_ns, last_launch, random_state = 1;

void stack_note_launch(const struct ring_record *launch, uint64_t kernel)
{
	struct ring_header *ring = channel_header();
	if (!ring || !__atomic_load_n(&ring->takes_stacks, __ATOMIC_RELAXED))
		return;
	for (int axis = 0; axis < 3; axis++)
		kernel = (kernel + launch->grid[axis]) * 0x9e3779b97f4a7c15U;
	_Atomic uint8_t *count = &asked_for[kernel >> (64 - KERNEL_BITS)];
	bool is_due = ++launches >= due_launch;
	if ((!is_due && *count >= FIRST_LAUNCHES) || chosen_id)
		return;
	if (launch->start_ns >= not_before_ns) {
		chosen_id = launch->id;
		chosen_count = count;
	} else if (is_due) {
		due_launch = launches + 1 + (launch->id * 0x9e3779b97f4a7c15U >> 59);
	}
}

// By a count of launches and not by time, or it would mostly be the one after a pause.
static void plan_next(uint64_t start_ns, uint64_t end_ns)
{
	uint64_t cost_ns = end_ns - start_ns, count = launches;
	not_before_ns = MAX(not_before_ns, end_ns - (uint64_t)TOTAL_SHARE * ALLOWANCE_NS) +
			TOTAL_SHARE * cost_ns;
	if (count < due_launch)
		return;
	uint64_t mean = RANDOM_SHARE * cost_ns * (count - last_launch) / (start_ns - last_ns + 1);
	random_state = random_state * 6364136223846793005U + 1442695040888963407U;
	// One quick pair of launches says little about the rate, so the gap may only double.
	due_launch = count + 1 + (random_state >> 33) % (2 * MIN(mean, count) + 1);
	last_ns = end_ns;
	last_launch = count;
}

// Its frame stays as it is while psamp unwinds from here. Returns whether psamp has answered.
static __attribute__((noinline)) bool ask(struct ring_header *ring, uint64_t id)
{
	struct ring_question *question = &ring->question;
	question->tid = own_tid();
	question->kernel_id = id;
	__asm__ volatile("lea 0(%%rip), %%rax\n mov %%rax, (%0)\n mov %%rsp, 8(%0)\n"
			 "mov %%rbp, 16(%0)\n mov %%rbx, 24(%0)\n mov %%r12, 32(%0)\n"
			 "mov %%r13, 40(%0)\n mov %%r14, 48(%0)\n mov %%r15, 56(%0)\n"
			 "mov %%fs:0, %%rax\n mov %%rax, 64(%0)"
			 :
			 : "r"(&question->registers)
			 : "rax", "memory");
	uint32_t number = ring->asked + 1;
	__atomic_store_n(&question->open, number, __ATOMIC_RELEASE);
	__atomic_store_n(&ring->asked, number, __ATOMIC_RELEASE);
	syscall(SYS_futex, &ring->asked, FUTEX_WAKE, 1);
	long woken = syscall(SYS_futex, &question->open, FUTEX_WAIT, number,
			     &(struct timespec){ .tv_nsec = PATIENCE_NS });
	// psamp sets this again if it is only slow.
	if (woken < 0 && errno == ETIMEDOUT)
		__atomic_store_n(&ring->takes_stacks, 0, __ATOMIC_RELAXED);
	return !__atomic_exchange_n(&question->open, 0, __ATOMIC_SEQ_CST);
}

void stack_offer(void)
{
	uint64_t id = chosen_id;
	chosen_id = 0;
	if (!id || atomic_flag_test_and_set(&is_asking))
		return;
	int saved = errno;
	uint64_t start_ns = boottime_ns();
	if (ask(channel_header(), id) && *chosen_count < FIRST_LAUNCHES)
		++*chosen_count;
	plan_next(start_ns, boottime_ns());
	errno = saved;
	atomic_flag_clear(&is_asking);
}
