// Whether a module's language turns faults into exceptions.
#pragma once

#include "instrument/ops.h"

// It is kept with the module.
enum manners manners_of(struct module *module);
