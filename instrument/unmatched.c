// Why a pattern may have matched nothing.
#include <ctype.h>

#include "core/short_name.h"
#include "instrument/choice.h"
#include "instrument/imports.h"

enum {
	MAX_NEAR_NAMES = 4,
	MAX_STRIPPED_TOLD = 3,
};

struct near_name {
	size_t distance;
	char *name;
};

struct near_search {
	char word[64]; // the pattern's last, in small letters
	const struct pattern *pattern;
	bool was_excluded;
	struct spelling names;
	VEC(struct near_name) best;
};

static void copy_last_word(char word[64], const char *text, size_t length)
{
	while (length && !is_word_character(text[length - 1]))
		length--;
	size_t start = length;
	while (start && length - start < 63 && is_word_character(text[start - 1]))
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
	if (part_name_length(symbol->name))
		return;
	spelling_reset(&search->names, symbol->name);
	search->was_excluded |= pattern_matches(search->pattern, &search->names);
	if (!has_a_third(symbol->name, search->word))
		return;
	spelling_make(&search->names);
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

static bool explain_import(struct module *module, struct near_search *search, struct text *out)
{
	struct cursor symbols, names;
	image_dynamic_symbols(module_image(module), &symbols, &names);
	Elf64_Sym symbol;
	for (const char *name; (name = imports_next_function(&symbols, names, &symbol));) {
		spelling_reset(&search->names, name);
		if (symbol.st_shndx != SHN_UNDEF ||
		    !pattern_matches(search->pattern, &search->names))
			continue;
		text_printf(out,
			    "; %s takes %.80s from a library, which you could trace or rewrite",
			    path_base(module_path(module)), search->names.full.at);
		return true;
	}
	return false;
}

static void explain_absence(struct chooser *chooser, struct near_search *search, struct text *out)
{
	if (chooser->has_other_modules)
		text_add(
			out,
			chooser->searched.len
				? " in the chosen modules"
				: ", since --trace-module and --trace-exclude-module leave no module");
	bool has_python = false, is_imported = false;
	vec_each(module, &chooser->searched) {
		has_python |= image_exported_symbol(module_image(*module), "Py_Initialize") != 0;
		if (!is_imported && (chooser->has_other_modules || chooser->searched.len == 1))
			is_imported = explain_import(*module, search, out);
	}
	if (has_python)
		text_add(out, "; Python's functions are sampled, but cannot be traced");
	vec_each(near, &search->best)
		text_printf(out, "%s%.80s", near == search->best.at ? "; near names: " : ", ",
			    near->name);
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
	else if (!is_imported && !search->best.len && chooser->searched.len)
		text_add(out, "; it may have been inlined everywhere");
}

void chooser_explain(struct chooser *chooser, const struct pattern *pattern, struct text *out)
{
	text_printf(out, "--trace '%s' matches no native function", pattern->text);
	struct near_search search = { .pattern = pattern };
	copy_last_word(search.word, pattern->text, strlen(pattern->text));
	vec_each(module, &chooser->searched)
		module_each_function(*module, WHOLE_MODULE, weigh_name, &search);
	if (search.was_excluded)
		text_add(out, " that --trace-exclude leaves");
	else
		explain_absence(chooser, &search, out);
	vec_each(near, &search.best)
		free(near->name);
	vec_fini(&search.best);
	spelling_fini(&search.names);
}
