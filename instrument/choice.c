#include "instrument/choice.h"

#include <ctype.h>
#include <inttypes.h>

#include "instrument/imports.h"
#include "symbolize/names/demangle.h"

enum {
	MAX_SEARCHED = 64,
	MAX_NEAR_NAMES = 4,
	MAX_STRIPPED_TOLD = 3,
};

static void compile(struct patterns *patterns, const struct string_list *texts)
{
	vec_extend(patterns, texts->len);
	for (size_t i = 0; i < texts->len; i++) {
		struct pattern *pattern = &patterns->at[i];
		pattern->text = texts->at[i];
		regcomp(&pattern->regex, pattern->text, REG_EXTENDED | REG_NOSUB);
		literals_init(&pattern->literals, pattern->text);
	}
}

static void patterns_fini(struct patterns *patterns)
{
	vec_each(pattern, patterns) {
		regfree(&pattern->regex);
		literals_fini(&pattern->literals);
	}
	vec_fini(patterns);
}

void chooser_init(struct chooser *chooser, const struct trace_options *options)
{
	*chooser = (struct chooser){ .options = options };
	compile(&chooser->functions, &options->functions);
	compile(&chooser->excluded, &options->excluded);
	compile(&chooser->modules, &options->modules);
	compile(&chooser->excluded_modules, &options->excluded_modules);
}

void chooser_fini(struct chooser *chooser)
{
	patterns_fini(&chooser->functions);
	patterns_fini(&chooser->excluded);
	patterns_fini(&chooser->modules);
	patterns_fini(&chooser->excluded_modules);
	vec_each(module, &chooser->searched)
		module_release(*module);
	vec_fini(&chooser->searched);
}

enum probe hook_for(const char *name)
{
	static const struct {
		const char *name;
		enum probe probe;
	} hooks[] = {
		{ "_Unwind_RaiseException", PROBE_THROW },
		{ "__cxa_begin_catch", PROBE_CATCH },
		{ "longjmp", PROBE_LONGJMP },
		{ "_longjmp", PROBE_LONGJMP },
		{ "siglongjmp", PROBE_LONGJMP },
		{ "__longjmp_chk", PROBE_LONGJMP },
		{ "exit", PROBE_EXIT },
		{ "pthread_exit", PROBE_EXIT },
		{ "execve", PROBE_EXEC },
		{ "execveat", PROBE_EXEC },
		{ "fexecve", PROBE_EXEC },
		{ "_dl_debug_state", PROBE_LOADED },
	};
	if (starts_with(name, "_ZN3std9panicking") || starts_with(name, "_RNvNvNtC"))
		return strstr(name, "9panicking3try7cleanup") ||
				       strstr(name, "9panicking12catch_unwind7cleanup")
			       ? PROBE_CATCH_BELOW
			       : PROBE_NONE;
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++) {
		size_t length = name[0] == hooks[i].name[0] && name[1] == hooks[i].name[1]
					? strlen(hooks[i].name)
					: 0;
		if (length && strncmp(name, hooks[i].name, length) == 0 &&
		    (!name[length] || name[length] == '@'))
			return hooks[i].probe;
	}
	return PROBE_NONE;
}

size_t part_name_length(const char *name)
{
	const char *ending = strchr(name, '.');
	ending = ending ? strstr(ending, ".cold") ?: strstr(ending, ".__part.") : NULL;
	return ending ? (size_t)(ending - name) : 0;
}

// "ns::parse" of "ns::parse[abi:cxx11](char const*) const [clone .isra.0]", and "scan" of
// "scan.constprop.0".
static size_t bare_length(const char *name)
{
	static const char *const endings[] = { " [clone ", ".isra.",	 ".constprop.",
					       ".part.",   ".lto_priv.", ".llvm." };
	size_t length = strlen(name);
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
		const char *ending = strstr(name, endings[i]);
		length = ending ? MIN(length, (size_t)(ending - name)) : length;
	}
	size_t end = length;
	while (end && (isalpha((unsigned char)name[end - 1]) || strchr(" &", name[end - 1])))
		end--;
	if (!end || name[end - 1] != ')')
		return length;
	for (int depth = 0; end-- && (depth += (name[end] == ')') - (name[end] == '('));)
		length = end - 1;
	while (length && name[length - 1] == ']' && memrchr(name, '[', length) &&
	       starts_with(memrchr(name, '[', length), "[abi:"))
		length = (size_t)((const char *)memrchr(name, '[', length) - name);
	return length == SIZE_MAX ? 0 : length;
}

// A symbol's names, made when they are first needed.
struct spelling {
	const char *mangled;
	struct text full, bare; // `bare` is empty if it is the same
};

static void spell(struct spelling *names)
{
	if (names->full.len)
		return;
	demangle_into(&names->full, names->mangled);
	size_t length = bare_length(text_string(&names->full));
	text_truncate(&names->bare, 0);
	if (length < names->full.len)
		text_bytes(&names->bare, names->full.at, length);
}

static void respell(struct spelling *names, const char *mangled)
{
	names->mangled = mangled;
	text_truncate(&names->full, 0);
}

static void spelling_fini(struct spelling *names)
{
	text_fini(&names->full);
	text_fini(&names->bare);
}

static bool matches(const struct pattern *pattern, const char *string)
{
	return regexec(&pattern->regex, string, 0, NULL, 0) == 0;
}

static bool any_matches(struct patterns *patterns, struct spelling *names)
{
	bool any = false;
	vec_each(pattern, patterns) {
		if ((any && pattern->has_matched) ||
		    !literals_allow(&pattern->literals, names->mangled))
			continue;
		spell(names);
		if (matches(pattern, text_string(&names->full)) ||
		    (names->bare.len && matches(pattern, names->bare.at)))
			any = pattern->has_matched = true;
	}
	return any;
}

static bool is_named(const struct patterns *patterns, const char *path)
{
	vec_each(pattern, patterns)
		if (matches(pattern, path_base(path)) ||
		    (strchr(pattern->text, '/') && matches(pattern, path)))
			return true;
	return false;
}

struct search {
	struct chooser *chooser;
	struct choice *choice;
	bool wants_functions;
	uint64_t excluded_start;
	struct spelling names;
};

static bool is_plainer(const char *name, const char *than)
{
	size_t own = strspn(name, "_"), other = strspn(than, "_");
	return own != other ? own < other : strlen(name) < strlen(than);
}

static void consider(const struct function_symbol *symbol, void *context)
{
	struct search *search = context;
	struct choice *choice = search->choice;
	enum probe probe = symbol->is_resolver ? PROBE_NONE : hook_for(symbol->name);
	if (probe)
		vec_push(&choice->hooks, { symbol->start, probe });
	if (!search->wants_functions || symbol->start == search->excluded_start ||
	    part_name_length(symbol->name))
		return;
	respell(&search->names, symbol->name);
	bool has_alias =
		choice->functions.len && vec_last(&choice->functions).start == symbol->start;
	if (any_matches(&search->chooser->excluded, &search->names)) {
		search->excluded_start = symbol->start;
		choice->functions.len -= has_alias;
	} else if (any_matches(&search->chooser->functions, &search->names)) {
		if (!has_alias)
			vec_push(&choice->functions, *symbol);
		struct function_symbol *kept = &vec_last(&choice->functions);
		if (symbol->is_resolver > kept->is_resolver ||
		    (symbol->is_resolver == kept->is_resolver &&
		     is_plainer(symbol->name, kept->name)))
			*kept = *symbol;
	}
}

// By the names that a profile gives them, for a pattern that has such an address in it. An entry
// that starts within a frame is a cold part.
static void consider_unnamed(struct search *search, struct module *module)
{
	bool is_wanted = false;
	vec_each(pattern, &search->chooser->functions)
		is_wanted |= strstr(pattern->text, "0x") != NULL;
	for (size_t i = 0; is_wanted && i < module_unwind_entry_count(module); i++) {
		struct code_range range = module_unwind_entry_by_rank(module, i);
		struct symbol symbol;
		if (!range.end || module_symbol(module, range.start, &symbol))
			continue;
		scoped_free char *name =
			must_format("%s+0x%" PRIx64, path_base(module_path(module)), range.start);
		respell(&search->names, name);
		if (!any_matches(&search->chooser->excluded, &search->names) &&
		    any_matches(&search->chooser->functions, &search->names) &&
		    module_stack_depth(module, range.start) == DEPTH_OF_CALL &&
		    !imports_is_table(module_image(module), range.start))
			vec_push(&search->choice->functions,
				 { strings_intern(&search->choice->made_up, name), range.start,
				   range.end - range.start, false });
	}
}

static void choice_fini(void *state)
{
	struct choice *choice = state;
	vec_fini(&choice->functions);
	vec_fini(&choice->hooks);
	strings_fini(&choice->made_up);
}

static int compare_starts(const void *a, const void *b)
{
	return COMPARE(((const struct function_symbol *)a)->start,
		       ((const struct function_symbol *)b)->start);
}

const struct choice *chooser_choose(struct chooser *chooser, struct module *module)
{
	static const struct part part = { sizeof(struct choice), choice_fini };
	struct choice *choice = module_part(module, &part);
	if (choice->is_made)
		return choice;
	choice->is_made = true;
	const char *path = module_path(module);
	struct search search = { chooser, choice,
				 .wants_functions = chooser->functions.len &&
						    (!chooser->modules.len ||
						     is_named(&chooser->modules, path)) &&
						    !is_named(&chooser->excluded_modules, path),
				 .excluded_start = UINT64_MAX };
	module_each_function(module, WHOLE_MODULE, consider, &search);
	if (search.wants_functions)
		consider_unnamed(&search, module);
	spelling_fini(&search.names);
	vec_sort(&choice->functions, compare_starts);
	chooser->has_other_modules |= !search.wants_functions;
	if (search.wants_functions && chooser->searched.len < MAX_SEARCHED) {
		module_hold(module);
		vec_push(&chooser->searched, module);
	}
	return choice;
}

struct near_name {
	size_t distance;
	char *name;
};

struct near_search {
	char word[64]; // the pattern's last, in small letters
	struct spelling names;
	VEC(struct near_name) best;
};

static bool is_identifier_character(char c)
{
	return isalnum((unsigned char)c) || c == '_';
}

static void copy_last_word(char word[64], const char *text, size_t length)
{
	while (length && !is_identifier_character(text[length - 1]))
		length--;
	size_t start = length;
	while (start && length - start < 63 && is_identifier_character(text[start - 1]))
		start--;
	for (size_t i = start; i < length; i++)
		word[i - start] = (char)tolower((unsigned char)text[i]);
	word[length - start] = '\0';
}

// Two slips leave one third of a word as it is.
static bool has_a_third(const char *mangled, const char *word)
{
	size_t third = strlen(word) / 3;
	for (size_t i = 0; i < 3; i++) {
		char part[64];
		format_array(part, "%.*s", (int)third, word + i * third);
		if (strcasestr(mangled, part))
			return true;
	}
	return false;
}

static void weigh_name(const struct function_symbol *symbol, void *context)
{
	struct near_search *search = context;
	if (!has_a_third(symbol->name, search->word) || part_name_length(symbol->name))
		return;
	respell(&search->names, symbol->name);
	spell(&search->names);
	const struct text *name =
		search->names.bare.len ? &search->names.bare : &search->names.full;
	char word[64];
	copy_last_word(word, text_string(name), name->len);
	size_t distance = edit_distance(word, search->word), rank = 0;
	if (distance > MIN(strlen(search->word) / 3, 2) &&
	    (strlen(search->word) < 3 || !strstr(word, search->word)))
		return;
	for (; rank < search->best.len && search->best.at[rank].distance <= distance; rank++)
		if (same_string(search->best.at[rank].name, name->at))
			return;
	vec_push(&search->best, { 0 });
	memmove(search->best.at + rank + 1, search->best.at + rank,
		(search->best.len - 1 - rank) * sizeof(*search->best.at));
	search->best.at[rank] = (struct near_name){ distance, must_strdup(text_string(name)) };
	if (search->best.len > MAX_NEAR_NAMES)
		free(search->best.at[--search->best.len].name);
}

void chooser_explain(struct chooser *chooser, const struct pattern *pattern, struct text *out)
{
	text_printf(out, "--trace '%s' matches no native function", pattern->text);
	if (chooser->has_other_modules)
		text_add(
			out,
			chooser->searched.len
				? " in the chosen modules"
				: ", since --trace-module and --trace-exclude-module leave no module");
	struct near_search search = { 0 };
	copy_last_word(search.word, pattern->text, strlen(pattern->text));
	vec_each(module, &chooser->searched)
		module_each_function(*module, WHOLE_MODULE, weigh_name, &search);
	vec_each(near, &search.best) {
		text_add(out, near == search.best.at ? "; near names: " : ", ");
		text_printf(out, "%.80s", near->name);
		free(near->name);
	}
	size_t stripped = 0;
	vec_each(module, &chooser->searched)
		if (module_is_stripped(*module) && stripped++ < MAX_STRIPPED_TOLD)
			text_printf(out, "%s%s",
				    stripped > 1
					    ? ", "
					    : "; stripped, so that only exported names can match: ",
				    path_base(module_path(*module)));
	if (stripped)
		text_printf(out, "%s (see --debug-dir)",
			    stripped > MAX_STRIPPED_TOLD ? " and more" : "");
	else if (!search.best.len && chooser->searched.len)
		text_add(out, "; it may have been inlined everywhere");
	vec_fini(&search.best);
	spelling_fini(&search.names);
}
