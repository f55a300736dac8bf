// One table of a profile for the terminal, with its columns aligned.
#pragma once

#include "core/profile.h"
#include "core/spool.h"

void write_table_text(struct spool *spool, const struct table *table);
// A list of objects, with null for what is not known.
void write_table_json(struct spool *spool, const struct table *table);
