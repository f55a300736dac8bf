// For the relocatable tarball's two libraries, which are loaded with the target's glibc and not the
// bundled one. These moved into libc in 2.32 and 2.34; their first versions serve from glibc 2.28
// on.
#pragma once

__asm__(".symver sem_init, sem_init@GLIBC_2.2.5\n"
	".symver sem_post, sem_post@GLIBC_2.2.5\n"
	".symver sem_timedwait, sem_timedwait@GLIBC_2.2.5\n"
	".symver pthread_create, pthread_create@GLIBC_2.2.5\n"
	".symver pthread_join, pthread_join@GLIBC_2.2.5\n"
	".symver pthread_mutex_timedlock, pthread_mutex_timedlock@GLIBC_2.2.5\n"
	".symver pthread_setname_np, pthread_setname_np@GLIBC_2.12\n"
	".symver pthread_sigmask, pthread_sigmask@GLIBC_2.2.5\n");
