#include "symbolize/runtimes/glibc/mutex.h"

#include "symbolize/runtimes/glibc/calls.h"

// As 32-bit words. The last four are a list, for robust mutexes.
enum {
	LOCK,
	COUNT,
	OWNER,
	USERS,
	KIND,
	WORDS = 10
};
enum {
	KIND_ROBUST = 16,
	KIND_INHERITS = 32,
	KIND_SHARED = 128,
	LOCK_PI2 = 13,
};

static const struct wait_kind loader_lock = { "loader-lock", CLASS_LOCK, "wants",
					      .noun = "the dynamic loader's lock" };

const char *const glibc_mutex_calls[] = {
	"pthread_mutex_lock",
	"pthread_mutex_lock_full",
	"pthread_mutex_timedlock",
	"pthread_mutex_clocklock",
	"pthread_mutex_clocklock_common",
	"pthread_mutex_cond_lock",
	"pthread_mutex_cond_lock_full",
	NULL,
};

static bool is_mutex(const uint32_t words[WORDS])
{
	uint32_t kind = words[KIND];
	bool is_recursive = (kind & 3) == 1;
	bool unlisted = !(words[6] | words[7] | words[8] | words[9]);
	return words[OWNER] < MAX_TID && words[USERS] < MAX_TID && !(kind & 0x7fc0c) &&
	       (kind & KIND_ROBUST || unlisted) && (is_recursive || words[COUNT] <= 1);
}

static bool is_in_loader(const struct futex *futex)
{
	static const char *const variables[] = { "_rtld_global",      "_rtld_local",
						 "_dl_load_lock",     "_dl_load_write_lock",
						 "_dl_load_tls_lock", NULL };
	struct symbol symbol;
	return space_variable(futex->thread->process->space, futex->address, &symbol) &&
	       symbol_is_among(symbol.name, variables);
}

const struct wait_kind *glibc_try_mutex(struct futex *futex, bool is_named)
{
	uint32_t words[WORDS];
	memcpy(words, futex->around + FUTEX_AROUND_BYTES, sizeof(words));
	bool inherits = futex->command == FUTEX_LOCK_PI || futex->command == LOCK_PI2;
	bool robust = words[KIND] & KIND_ROBUST && futex->value & FUTEX_WAITERS;
	// The library's bare locks look the same from outside, but have no count of users.
	bool plain = futex->value == 2 && (is_named || (words[USERS] && words[OWNER]));
	if (!inherits && !(futex->address % 8 == 0 && is_mutex(words) && (robust || plain)))
		return NULL;
	futex_set_owner_word(futex->thread,
			     futex->address +
				     sizeof(uint32_t) * (inherits || robust ? LOCK : OWNER));
	futex->thread->wait.shared = robust ? words[KIND] & KIND_SHARED : !futex->is_private;
	return futex_found(futex, is_in_loader(futex) ? &loader_lock : &wait_mutex, 0);
}

static bool is_held_inheriting_mutex(const uint32_t words[WORDS])
{
	return is_mutex(words) && words[KIND] & KIND_INHERITS && words[OWNER] &&
	       (words[LOCK] & FUTEX_TID_MASK) == words[OWNER];
}

// The kernel marks a mutex as waited for before it finds the cycle. Among the program's variables
// and its heap, this is the only such one that the thread does not hold; or else its own, or 0.
static uint64_t find_refused_mutex(const struct thread_view *thread)
{
	enum {
		MAPPINGS = 8
	};
	uint64_t own = 0, other = 0;
	size_t others = 0;
	scoped_free uint32_t *words = must_malloc(4 * MIB);
	const struct space *space = thread->process->space;
	for (size_t i = 0; i < MIN(space->mappings.len, MAPPINGS); i++) {
		const struct mapping *data = &space->mappings.at[i];
		size_t size = data->executable ? 0 : MIN(data->end - data->start, 4 * MIB);
		size = memory_read_some(&space->source.memory, data->start, words, size);
		for (size_t at = 0; at + WORDS <= size / 4; at += 2) {
			if (!is_held_inheriting_mutex(words + at))
				continue;
			if ((int)words[at + OWNER] == thread->own_tid)
				own = data->start + at * 4;
			else if (words[at + LOCK] & FUTEX_WAITERS && !others++)
				other = data->start + at * 4;
		}
	}
	return others == 1 ? other : others ? 0 : own;
}

// Until 2.32 it calls pause(), and since then it sleeps on a word of its own frame.
static bool has_given_up(const struct thread_view *thread)
{
	const uint64_t *args = thread->call.args;
	struct frame inner = frame_at(thread, 0), outer = frame_at(thread, 1);
	bool on_own_word = thread->wait.kind == &wait_futex && !(uint32_t)args[2] &&
			   (args[1] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET &&
			   thread->wait.timeout_ns == FOREVER &&
			   args[0] - thread->regs.value[DWARF_SP] <= 192;
	size_t depth;
	if (!on_own_word && !(thread->call.number == SYS_pause && thread->wait.kind))
		return false;
	if (glibc_is_called_as(thread, glibc_mutex_calls, &depth))
		return true;
	// Without names: nothing else in the library calls pause(), but a static program may.
	return glibc_has_frame(inner) && inner.module == outer.module && !*frame_function(outer) &&
	       (on_own_word ? !futex_is_from_outside_libc(thread) : frame_is_in_system(inner));
}

void glibc_decode_given_up_mutex(struct thread_view *thread, const struct thread_copy *copy)
{
	if (!has_given_up(thread))
		return;
	view_set_wait(thread, &wait_mutex);
	thread->wait.in_memory = true;
	thread->wait.address = find_refused_mutex(thread);
	if (thread->wait.address)
		futex_set_owner_word(thread, thread->wait.address);
	thread->object.is_guessed = true;
	futex_name_variable(thread);
}
