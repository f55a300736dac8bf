// The manual page and the shells' completions, all made from the tables of commands and settings.
#pragma once

#include "cli/settings.h"

void write_man_page(struct text *out);
void write_bash_completion(struct text *out);
void write_zsh_completion(struct text *out);
void write_fish_completion(struct text *out);
