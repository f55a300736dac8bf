// The journal that a rewritten program leaves when it finds no psamp: an arena in a file.
#pragma once

#include "core/profile.h"

// NULL if the file is no such journal.
struct profile *arena_journal_read(int fd);
