#include "symbolize/runtimes/runtimes.h"

#include "symbolize/runtimes/futex.h"
#include "symbolize/runtimes/object_names.h"
#include "symbolize/runtimes/rank_calls.h"

// Languages come before the C libraries that they are built on, except those that only refine what
// a C library has found.
#define RUNTIMES(X)                                                                                \
	X(go)                                                                                      \
	X(cxx)                                                                                     \
	X(absl)                                                                                    \
	X(openmp)                                                                                  \
	X(rust)                                                                                    \
	X(glibc)                                                                                   \
	X(musl)                                                                                    \
	X(jvm)                                                                                     \
	X(background)                                                                              \
	X(mpi)                                                                                     \
	X(nccl)                                                                                    \
	X(bash)                                                                                    \
	X(python)                                                                                  \
	X(sqlite)                                                                                  \
	X(rocm)

#define DECLARE(name) extern const struct runtime name##_runtime;
#define LIST(name) &name##_runtime,
RUNTIMES(DECLARE)
static const struct runtime *const runtimes[] = { RUNTIMES(LIST) };

// Each that has this member, and that the user has not turned off.
#define each_runtime(runtime, member, process)                                                     \
	for (const struct runtime *const *at_ = runtimes, *(runtime);                              \
	     at_ < runtimes + ARRAY_SIZE(runtimes) && ((runtime) = *at_); at_++)                   \
		if ((runtime)->member && !same_string((runtime)->name, (process)->context->without))

enum {
	POLLING_FRAMES = 8, // bounds the cost; no wait loop calls deeper
	MAX_KNOWN_ROLES = 1 << 15,
	// In a frame's roles: a bit for each runtime that it is plumbing of, and for each that it
	// polls for.
	POLLS_SHIFT = 31,
};

static void decode_futex(struct thread_view *thread)
{
	struct futex futex;
	const struct wait_kind *kind = NULL;
	bool readable = futex_init(&futex, thread);
	each_runtime(runtime, decode_futex, thread->process) if (readable && !kind) kind =
		runtime->decode_futex(&futex);
	thread->wait.kind = kind ?: futex_found(&futex, &wait_futex, 0);
	futex_name_variable(thread);
	// Many libraries do not trouble to tell the kernel that a futex is private.
	const struct mapping *memory = maps_find(&thread->process->space->mappings, futex.address);
	if (!kind && memory && !memory->shared)
		thread->wait.shared = false;
}

void runtimes_decode_wait(struct thread_view *thread, const struct thread_copy *copy)
{
	if (thread->wait.kind == &wait_futex)
		decode_futex(thread);
	each_runtime(runtime, decode_wait, thread->process) runtime->decode_wait(thread, copy);
	rank_calls_settle(thread);
}

void runtimes_examine(struct thread_view *thread)
{
	if (thread->wait.kind == &wait_rank_call) {
		rank_calls_examine(thread);
		return;
	}
	each_runtime(runtime, examine, thread->process) runtime->examine(thread);
	object_names_examine(thread);
}

static uint64_t roles_of(const struct process_view *process, const struct frame *frame)
{
	static const struct part roles_part = { sizeof(struct map), map_fini_part };
	struct map *known = part_of(&process->context->parts, &roles_part);
	uint64_t roles = map_get(known, module_id(frame->module), frame->address);
	if (roles)
		return roles;
	roles = (uint64_t)1 << 63;
	uint64_t bit = 1;
	each_runtime(runtime, role_of, process)
	{
		enum frame_role role = runtime->role_of(frame);
		roles |= role == FRAME_POLLS ? bit << POLLS_SHIFT : role ? bit : 0;
		bit <<= 1;
	}
	if (known->len > MAX_KNOWN_ROLES)
		map_fini(known);
	map_put(known, module_id(frame->module), frame->address, roles);
	return roles;
}

bool runtimes_find_wait_loop(const struct thread_view *thread)
{
	const struct frame *frames = thread->backtrace.frames.at;
	uint64_t possible = ((uint64_t)1 << POLLS_SHIFT) - 1;
	for (size_t depth = 0;
	     possible && depth < MIN(thread->backtrace.frames.len, POLLING_FRAMES); depth++) {
		uint64_t roles =
			frames[depth].module ? roles_of(thread->process, &frames[depth]) : 0;
		if (roles >> POLLS_SHIFT & possible)
			return true;
		possible &= roles;
	}
	return false;
}

void runtimes_prepare(struct thread_view *thread, struct thread_copy *copy)
{
	each_runtime(runtime, frames, thread->process) if (runtime->frames->prepare)
		runtime->frames->prepare(thread, copy);
}

void runtimes_copy(struct thread_view *thread, struct thread_copy *copy)
{
	each_runtime(runtime, frames, thread->process) if (runtime->frames->copy)
		runtime->frames->copy(thread, copy);
}

void runtimes_secure(struct thread_view *thread, struct thread_copy *copy)
{
	each_runtime(runtime, frames, thread->process) if (runtime->frames->secure)
		runtime->frames->secure(thread, copy);
}

bool runtimes_add_frames(struct thread_view *thread, struct thread_copy *copy,
			 struct backtrace *backtrace)
{
	bool read_late = false;
	each_runtime(runtime, frames, thread->process) if (runtime->frames->add) read_late |=
		runtime->frames->add(thread, copy, backtrace);
	return read_late;
}

enum guidance runtimes_cross(struct crossing *crossing, void *sighted)
{
	const struct sighted *its = sighted;
	enum guidance guidance = GUIDANCE_NONE;
	each_runtime(runtime, frames, its->thread->process)
	{
		if (!guidance && runtime->frames->cross)
			guidance = runtime->frames->cross(its->thread, its->copy, crossing);
	}
	return guidance;
}

struct own_tables runtimes_open_tables(const struct image *image)
{
	for (size_t i = 0; i < ARRAY_SIZE(runtimes); i++) {
		void *tables = runtimes[i]->tables ? runtimes[i]->tables->open(image) : NULL;
		if (tables)
			return (struct own_tables){ runtimes[i]->tables, tables };
	}
	return (struct own_tables){ 0 };
}

bool runtimes_name_thread(struct thread_view *thread, struct text *name)
{
	each_runtime(runtime, name_thread,
		     thread->process) if (runtime->name_thread(thread, name)) return true;
	return false;
}

void runtimes_list_tasks(struct process_view *process, const struct task_visitor *visitor)
{
	each_runtime(runtime, list_tasks, process) runtime->list_tasks(process, visitor);
}

void runtimes_list_departures(struct process_view *process, const struct departure_visitor *visitor)
{
	each_runtime(runtime, list_departures, process) runtime->list_departures(process, visitor);
}

void runtimes_list_locals(struct thread_view *thread, const struct local_visitor *visitor)
{
	each_runtime(runtime, list_locals, thread->process) runtime->list_locals(thread, visitor);
}

bool runtimes_name_test(struct thread_view *thread, struct text *name)
{
	each_runtime(runtime, name_test,
		     thread->process) if (runtime->name_test(thread, name)) return true;
	return false;
}

bool runtimes_read_poll(const struct process_view *process, const char *function,
			struct rank_call *call)
{
	each_runtime(runtime, read_poll,
		     process) if (process->is_rank &&
				  runtime->read_poll(function, call)) return true;
	return false;
}

bool runtimes_is_at_rendezvous(const struct thread_view *thread)
{
	each_runtime(runtime, is_at_rendezvous, thread->process)
	{
		if (runtime->is_at_rendezvous(thread))
			return true;
	}
	return false;
}

bool runtimes_find_rank(struct process_view *process, struct rank_identity *identity)
{
	each_runtime(runtime, find_rank,
		     process) if (runtime->find_rank(process, identity)) return true;
	return false;
}

bool stack_is_static(const struct profile *profile, int64_t stack)
{
	for (; stack; stack = profile_stack(profile, stack)->parent)
		if (strstr(path_base(profile_frame_module(profile, profile_leaf(profile, stack))
					     ?: ""),
			   ".so"))
			return false;
	return true;
}

static struct stored_frame stored_frame_of(const struct profile *profile,
					   const struct frame_row *frame, bool is_in_static_program)
{
	const struct module_row *module = profile_module(profile, frame->module);
	const char *path = profile_frame_module(profile, frame) ?: "";
	bool is_compiled = frame->kind == FRAME_NATIVE || frame->kind == FRAME_INLINE;
	return (struct stored_frame){ .kind = frame->kind,
				      .function = frame->function ?: "",
				      .file = frame->file ?: "",
				      .module = path,
				      .module_name = path_base(path),
				      .interpreter = module && module->interpreter
							     ? module->interpreter
							     : "",
				      .is_in_static_program = is_in_static_program && is_compiled };
}

static enum code_origin ask_origin(const struct profile *profile, const struct frame_row *frame,
				   bool is_in_static_program)
{
	struct stored_frame stored = stored_frame_of(profile, frame, is_in_static_program);
	enum code_origin origin = ORIGIN_USER;
	for (size_t i = 0; i < ARRAY_SIZE(runtimes); i++) {
		enum code_origin its =
			runtimes[i]->origin_of ? runtimes[i]->origin_of(&stored) : ORIGIN_USER;
		origin = MAX(origin, its);
	}
	return origin;
}

// A zip's files ask some fifteen times for each frame, which was a quarter of the time to write
// one. Rows can change, but the strings that a profile owns cannot, so the answer is kept by those.
enum code_origin frame_origin(const struct profile *profile, const struct frame_row *frame,
			      bool is_in_static_program)
{
	enum {
		MAX_KNOWN = 1 << 15
	};
	if (frame->kind == FRAME_KERNEL)
		return ORIGIN_LIBRARY;
	const struct module_row *module = profile_module(profile, frame->module);
	const uintptr_t rest[] = { (uintptr_t)frame->file, module ? (uintptr_t)module->path : 0,
				   module ? (uintptr_t)module->interpreter : 0,
				   (uintptr_t)frame->kind * 2 + is_in_static_program };
	struct map *known = (struct map *)&profile->origins;
	uint64_t function = (uintptr_t)frame->function, key = hash_bytes(rest, sizeof(rest));
	uint64_t answer = map_get(known, function, key);
	if (answer)
		return (enum code_origin)(answer - 1);
	enum code_origin origin = ask_origin(profile, frame, is_in_static_program);
	if (known->len < MAX_KNOWN)
		map_put(known, function, key, origin + 1U);
	return origin;
}

struct rank_frame frame_among_ranks(const struct profile *profile, const struct frame_row *frame)
{
	struct stored_frame stored = stored_frame_of(profile, frame, false);
	struct rank_frame found = { 0 };
	for (size_t i = 0; i < ARRAY_SIZE(runtimes) && !found.is_library; i++)
		if (runtimes[i]->among_ranks)
			found = runtimes[i]->among_ranks(&stored);
	return found;
}
