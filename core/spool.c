#include "core/spool.h"

#include <errno.h>

#include "core/base.h"
#include "core/io.h"

static void flush(struct spool *spool)
{
	if (!spool->errnum && !write_all(spool->fd, spool->text.at, spool->text.len))
		spool->errnum = errno;
	spool->written += spool->text.len;
	text_truncate(&spool->text, 0);
}

void spool_drain(struct spool *spool)
{
	if (spool->text.len >= 64 * KIB)
		flush(spool);
}

bool spool_finish(struct spool *spool)
{
	flush(spool);
	text_fini(&spool->text);
	errno = spool->errnum;
	return !spool->errnum;
}
