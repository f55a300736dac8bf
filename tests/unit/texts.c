#include "core/short_name.h"
#include "core/text.h"
#include "report/store/csv.h"
#include "report/text/frame_text.h"
#include "symbolize/names/demangle.h"
#include "tests/unit/unit.h"

static void check_each(void (*convert)(struct text *, const char *), const char *const (*cases)[2],
		       size_t count)
{
	for (size_t i = 0; i < count; i++) {
		scoped_text out = { 0 };
		convert(&out, cases[i][0]);
		assert_string_equal(text_string(&out), cases[i][1]);
	}
}

static void printable_text_cannot_drive_a_terminal(void **state)
{
	static const char *const cases[][2] = {
		{ "caf\xc3\xa9", "caf\xc3\xa9" },
		{ "\033[2J\n", "\\x1b[2J\\x0a" },
		{ "\xc2\x9b", "\\x9b" },
		{ "\xc0\xaf", "\xef\xbf\xbd\xef\xbf\xbd" },
		{ "cut \xe2\x82", "cut \xef\xbf\xbd\xef\xbf\xbd" },
		{ "\xe2\x80\xa8", "\\u2028" },
	};
	check_each(text_printable, cases, ARRAY_SIZE(cases));
}

static void names_are_shortened(void **state)
{
	static const char *const cases[][2] = {
		{ "main", "main" },
		{ "work.constprop.0", "work" },
		{ "a::b(int) [clone .cold]", "a::b" },
		{ "void std::vector<int, std::allocator<int> >::push<int>(int&&) const",
		  "std::vector::push" },
		{ "ns::Type::operator<(ns::Type const&)", "ns::Type::operator<" },
		{ "Type::operator()(int)", "Type::operator()" },
		{ "(anonymous namespace)::run()", "(anonymous namespace)::run" },
		{ "name[abi:cxx11]()", "name" },
		{ "crate::f::<alloc::vec::Vec<u8>>", "crate::f" },
		{ "unbalanced<", "unbalanced<" },
	};
	check_each(short_name, cases, ARRAY_SIZE(cases));
}

static void a_long_name_loses_its_trait_before_its_function(void **state)
{
	struct frame_row frame = { .function = "<app::Pool as core::ops::drop::Drop>::drop",
				   .kind = FRAME_NATIVE };
	scoped_text name = { 0 };
	frame_add_name(&name, &frame, 30);
	assert_string_equal(name.at, "app::Pool::drop");
}

static void names_are_demangled(void **state)
{
	static const char *const cases[][2] = {
		{ "read@@GLIBC_2.2.5", "read" },
		{ "_ZN1a1bEi", "a::b(int)" },
		{ "_ZN1a1bEi.cold", "a::b(int) [clone .cold]" },
		{ "_ZN1a1bEi.llvm.123", "a::b(int) [clone .llvm.123]" },
		{ "_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write" },
		{ "_RNvCs1234_5crate4work", "crate::work" },
		{ "_Znot a name", "_Znot a name" },
	};
	check_each(demangle_into, cases, ARRAY_SIZE(cases));
}

static void a_very_long_name_is_demangled_whole(void **state)
{
	scoped_text mangled = { 0 }, out = { 0 };
	text_add(&mangled, "_ZN");
	for (int i = 0; i < 300; i++)
		text_add(&mangled, "40one_of_very_many_namespaces_in_this_name");
	text_add(&mangled, "Ev");
	demangle_into(&out, mangled.at);
	assert_int_equal(out.len, 300 * (40 + strlen("::")));
}

static int64_t read_one_byte(void *context, void *buffer, size_t size)
{
	const char **rest = context;
	*(char *)buffer = **rest;
	return **rest ? ++*rest, 1 : 0;
}

static void csv_text_comes_back_as_it_was(void **state)
{
	static const char *const values[] = {
		"=1+1", "'quoted'", "a,\"b\"\r\nc", "-", "\t@", " x "
	};
	scoped_text file = { 0 };
	scoped_profile *profile = profile_new();
	csv_write_header(&file, profile, TABLE_META);
	for (size_t i = 0; i < ARRAY_SIZE(values); i++)
		csv_write_row(&file, profile, TABLE_META,
			      &(struct meta_row){ "k", .value = values[i] });
	assert_non_null(strstr(file.at, "\nk,'=1+1\n"));

	const char *rest = file.at;
	struct error err;
	assert_true(csv_read_table((struct byte_source){ read_one_byte, &rest }, profile,
				   TABLE_META, &err));
	assert_int_equal(profile->tables[TABLE_META].len, ARRAY_SIZE(values));
	size_t next = 0;
	table_each(meta_row, row, &profile->tables[TABLE_META])
		assert_string_equal(row->value, values[next++]);
}

int main(void)
{
	const struct CMUnitTest texts[] = {
		cmocka_unit_test(printable_text_cannot_drive_a_terminal),
		cmocka_unit_test(names_are_shortened),
		cmocka_unit_test(a_long_name_loses_its_trait_before_its_function),
		cmocka_unit_test(names_are_demangled),
		cmocka_unit_test(a_very_long_name_is_demangled_whole),
		cmocka_unit_test(csv_text_comes_back_as_it_was),
	};
	return cmocka_run_group_tests(texts, NULL, NULL);
}
