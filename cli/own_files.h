// Where psamp itself is. In the relocatable tarball, the file that runs is the bundled loader in
// lib/psamp, and bin/psamp is what starts it.
#pragma once

// Each is for the caller to free, and empty if /proc does not tell.
// The folder of the file that runs, with its last slash.
char *own_folder(void);
// What to run for another psamp.
char *own_command(void);
// The same for this process to execute, which works even if the file has been removed.
char *own_program(void);
