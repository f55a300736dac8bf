// From the settings to what the other parts take.
#pragma once

#include "cli/settings.h"
#include "report/output.h"
#include "sampler/sampler.h"

// Fails if a --debug-dir is not a folder.
bool debug_options_from(const struct settings *settings, struct debug_options *options,
			struct error *err);

// The caller releases it with sampler_config_fini(), whatever the result.
bool sampler_config_from(const struct settings *settings, struct sampler_config *config,
			 struct error *err);
void sampler_config_fini(struct sampler_config *config);

// The operands and -p values. Each may list several, with commas or white space between them.
bool pids_from(const struct settings *settings, struct ids *pids, struct error *err);

// Expands -o for a recording of this process.
bool output_name_from(const struct settings *settings, const char *name, int pid, struct text *out,
		      struct error *err);
// What %t stands for.
void add_time_stamp(struct text *out);
void add_before_extension(struct text *path, const char *part);
// Opens an output, if its format can show the view.
bool output_open_for(const struct settings *settings, struct output *output, const char *path,
		     struct error *err);
enum view view_from(const struct settings *settings);
// Applies --own and the filters, and says so if those leave nothing.
void apply_filters(const struct settings *settings, struct profile *profile);
// Applies --from, --to and the filters to a profile from a file.
bool select_part(const struct settings *settings, struct profile *profile, struct error *err);

bool meets_fail_on(const struct settings *settings, const struct profile *profile);

// The first operand of `dump` that is no list of pids, or NULL.
const char *core_operand(const struct settings *settings);
