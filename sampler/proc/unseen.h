// Who may have an object although /proc does not show it so. Nothing is proved while anyone may.
#pragma once

#include "sampler/system.h"

// For a wait on a descriptor whose holders have been found by this inode. A descriptor may also be
// in a process that psamp cannot read, or in a message that nobody has received yet. Adds the
// processes that are the most likely to have it so, and returns how sure the holders are.
enum certainty add_unseen_holders(struct search *search, struct thread *thread, uint64_t inode);

// For a lock in shared memory. It stores its owner's id in the owner's own pid namespace, so this
// finds every thread that has that id and that memory.
void find_sharers(struct search *search, struct thread *thread);
