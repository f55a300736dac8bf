#include "instrument/listing.h"

#include "symbolize/names/demangle.h"

enum {
	MAX_NAMES_TOLD = 8
};

void write_plan_list(struct text *out, const struct plan *plan)
{
	scoped_text name = { 0 };
	for (size_t i = 0; i < plan->choice->functions.len; i++) {
		enum treatment treatment = plan->treatments[i];
		text_truncate(&name, 0);
		demangle_into(&name, plan->choice->functions.at[i].name);
		text_printf(out, "%s\t", treatment_word(treatment));
		text_printable(out, path_base(module_path(plan->module)));
		text_char(out, '\t');
		text_printable(out, text_string(&name));
		text_printf(out, "%s%s\n", treatment ? "\t" : "",
			    treatment_reason(treatment) ?: "");
	}
}

void plan_count(const struct plan *plan, size_t counts[TREATMENT_COUNT])
{
	for (size_t i = 0; i < plan->choice->functions.len; i++)
		counts[plan->treatments[i]]++;
}

bool plan_traces_any(const struct plan *plan)
{
	for (size_t i = 0; i < plan->choice->functions.len; i++)
		if (!treatment_skips(plan->treatments[i]))
			return true;
	return false;
}

void write_plan_counts(struct text *out, const size_t counts[TREATMENT_COUNT])
{
	size_t counted = 0, skipped = 0;
	for (int treatment = TIMED + 1; treatment < TREATMENT_COUNT; treatment++)
		*(treatment_skips((enum treatment)treatment) ? &skipped : &counted) +=
			counts[treatment];
	text_printf(out, "%zu function%s timed, %zu counted only and %zu skipped", counts[TIMED],
		    plural((int64_t)counts[TIMED]), counted, skipped);
}

static void write_shortfall(struct text *out, const struct plan *plan, enum treatment treatment,
			    size_t count)
{
	text_printf(out, "%s in %s: ",
		    treatment_skips(treatment) ? "not traced" : "counted but not timed",
		    path_base(module_path(plan->module)));
	scoped_text name = { 0 };
	for (size_t i = 0, told = 0; i < plan->choice->functions.len && told < MAX_NAMES_TOLD;
	     i++) {
		if (plan->treatments[i] != treatment)
			continue;
		text_truncate(&name, 0);
		demangle_into(&name, plan->choice->functions.at[i].name);
		text_add(out, told++ ? ", " : "");
		text_printable_cut(out, text_string(&name), 60);
	}
	if (count > MAX_NAMES_TOLD)
		text_printf(out, " and %zu more (see --list)", count - MAX_NAMES_TOLD);
	text_printf(out, "; %s", treatment_reason(treatment));
}

void plan_tell_shortfalls(const struct plan *plan,
			  void (*tell)(const char *code, const char *message, void *context),
			  void *context)
{
	size_t counts[TREATMENT_COUNT] = { 0 };
	plan_count(plan, counts);
	for (int treatment = TIMED + 1; treatment < TREATMENT_COUNT; treatment++) {
		if (!counts[treatment])
			continue;
		scoped_text message = { 0 };
		write_shortfall(&message, plan, (enum treatment)treatment, counts[treatment]);
		tell(treatment_skips((enum treatment)treatment) ? "trace-skipped"
								: "trace-counted-only",
		     message.at, context);
	}
	scoped_free char *message = must_format(
		"%s has no room for the probe that tells of new libraries, so none is traced",
		path_base(module_path(plan->module)));
	if (plan->failed_hooks >> PROBE_LOADED & 1)
		tell("trace-failed", message, context);
}
