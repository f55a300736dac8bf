#include "report/analysis/view.h"

const char *const view_words[] = { "wall", "cpu", "blocked", "gpu", NULL };
const char *const view_titles[] = { "Wall time", "CPU time", "Blocked time", "GPU time" };
