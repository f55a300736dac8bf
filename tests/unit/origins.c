#include "symbolize/runtimes/origin.h"
#include "tests/unit/unit.h"

#define STATIC true

static const struct {
	const char *function, *file, *module;
	enum code_origin expected;
	bool is_static;
} cases[] = {
	{ "futex_wait", "futex-internal.h", "/lib/libc.so.6", ORIGIN_LIBRARY, !STATIC },
	{ "work", NULL, "/bin/ld-analysis", ORIGIN_USER, !STATIC },
	{ "work", NULL, "/bin/mca_solver", ORIGIN_USER, !STATIC },
	{ "sem_wait", NULL, "/bin/app", ORIGIN_LIBRARY, STATIC },
	{ "sem_wait", NULL, "/bin/app", ORIGIN_USER, !STATIC },
	{ "sem_lookup", NULL, "/bin/app", ORIGIN_USER, STATIC },
	{ "pthread_pool_run", NULL, "/bin/app", ORIGIN_USER, STATIC },
	{ "__lll_lock_wait", NULL, "/bin/app", ORIGIN_LIBRARY, STATIC },
	{ "__solver_MOD_step", "solver.f90", "/bin/app", ORIGIN_USER, STATIC },
	{ "__pyx_pf_step", "step.c", "/app/step.so", ORIGIN_USER, !STATIC },
	{ "std::mutex::lock()", NULL, "/bin/app", ORIGIN_LIBRARY, !STATIC },
	{ "core::Account::pay(int) [clone .isra.0]", NULL, "/bin/app", ORIGIN_USER, !STATIC },
	{ "core::pay", "pay.cpp", "/bin/app", ORIGIN_USER, !STATIC },
	{ "core::ops::function::FnOnce::call_once", NULL, "/bin/app", ORIGIN_LIBRARY, !STATIC },
	{ "lock", "/rustc/0123/library/std/src/sync/mutex.rs", "/bin/app", ORIGIN_LIBRARY,
	  !STATIC },
	{ "void std::__detail::__platform_wait<int>(int const*, int)", NULL, "/bin/app",
	  ORIGIN_LIBRARY, !STATIC },
	{ "std::vector<int> load<int>(int)", NULL, "/bin/app", ORIGIN_USER, !STATIC },
	{ "std::vector<int>::operator bool() const", NULL, "/bin/app", ORIGIN_LIBRARY, !STATIC },
	{ "absl::lts_20230802::Mutex::Lock()", NULL, "/bin/app", ORIGIN_LIBRARY, !STATIC },
	{ "absl::Status save<int>(int)", NULL, "/bin/app", ORIGIN_USER, !STATIC },
	{ "GOMP_parallel", NULL, "/torch/lib/libgomp-a34b3233.so.1", ORIGIN_LIBRARY, !STATIC },
	{ "", NULL, "/lib/libomp.so.5", ORIGIN_LIBRARY, !STATIC },
	{ "gomp_team_start", NULL, "/bin/app", ORIGIN_LIBRARY, STATIC },
	{ "solve._omp_fn.0", NULL, "/lib/libompute.so", ORIGIN_USER, !STATIC },
	{ "runtime.futex", "sys_linux_amd64.s", "/bin/app", ORIGIN_LIBRARY, STATIC },
	{ "MPI_Barrier", NULL, "/lib/libmpi.so.40", ORIGIN_COLLECTIVE, !STATIC },
	{ "PMPI_Barrier", NULL, "/bin/app", ORIGIN_COLLECTIVE, !STATIC },
	{ "MPI_solve", "solve.c", "/bin/app", ORIGIN_USER, !STATIC },
	{ "mca_btl_vader_poll", NULL, "/lib/mca_btl_vader.so", ORIGIN_LIBRARY, !STATIC },
};

static void a_users_name_does_not_make_a_frame_a_librarys(void **state)
{
	scoped_profile *profile = profile_new();
	int failures = 0;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct frame_row frame = {
			.kind = FRAME_NATIVE,
			.function = cases[i].function,
			.file = cases[i].file,
			.module = profile_add(profile, TABLE_MODULES,
					      &(struct module_row){ .path = cases[i].module }),
		};
		enum code_origin origin = frame_origin(profile, &frame, cases[i].is_static);
		if (origin != cases[i].expected) {
			print_error("row %zu, %s: got %d\n", i, cases[i].function, origin);
			failures++;
		}
	}
	assert_int_equal(failures, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_users_name_does_not_make_a_frame_a_librarys),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
