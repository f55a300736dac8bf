// Which descriptor is out of place in a knot that has pipes in it.
#pragma once

#include "diagnose/knot.h"

// Gives the finding its cause and its sentence. False if no pipe is to blame.
bool blame_pipe(const struct knot *knot, struct finding *finding);

extern const struct cause unaccepted_connection;
