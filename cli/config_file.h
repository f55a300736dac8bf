// Settings from PSAMP_* variables and from the configuration file.
#pragma once

#include "cli/settings.h"

// Gives each setting that no flag gave its value from the environment, or else from the file.
bool settings_load(struct settings *settings, struct error *err);
// PSAMP_STALL_TIMEOUT for stall-timeout.
void write_variable_name(struct text *out, const struct setting *setting);
// Whether a file or a variable may give it.
bool setting_is_configurable(const struct setting *setting);
