// ROCTX ranges and marks. Preloaded, these functions come before those of either ROCTX library, and
// pass each call on. A program that takes them from libroctx64's own handle is heard through that
// library's callback.
#include <string.h>

#include "gpu/shim/exports.h"
#include "gpu/shim/runtime.h"

EXPORTED void roctxMarkA(const char *text);
EXPORTED int roctxRangePushA(const char *text);
EXPORTED int roctxRangePop(void);
EXPORTED uint64_t roctxRangeStartA(const char *text);
EXPORTED void roctxRangeStop(uint64_t id);

static _Thread_local bool passing_on;
static _Thread_local int depth;

static void send_event(enum ring_kind kind, const char *text, uint64_t id)
{
	channel_send((struct ring_record){ .kind = kind, .id = id, .start_ns = boottime_ns() },
		     text, text ? strnlen(text, RING_MAX_TEXT) : 0);
}

// Declares `next`, which is NULL if there is no ROCTX library.
#define FIND_NEXT(function)                                                                        \
	static _Thread_local struct found_export known;                                            \
	__typeof__(function) *next = export_after_shim(#function, &known);                         \
	passing_on = true

void roctxMarkA(const char *text)
{
	FIND_NEXT(roctxMarkA);
	send_event(RING_MARK, text, 0);
	if (next)
		next(text);
	passing_on = false;
}

int roctxRangePushA(const char *text)
{
	FIND_NEXT(roctxRangePushA);
	send_event(RING_PUSH, text, 0);
	int level = next ? next(text) : depth++;
	passing_on = false;
	return level;
}

int roctxRangePop(void)
{
	FIND_NEXT(roctxRangePop);
	send_event(RING_POP, NULL, 0);
	int level = next ? next() : depth ? --depth : -1;
	passing_on = false;
	return level;
}

uint64_t roctxRangeStartA(const char *text)
{
	static _Atomic uint64_t last_id;
	FIND_NEXT(roctxRangeStartA);
	uint64_t id = next ? next(text) : ++last_id;
	send_event(RING_RANGE_START, text, id);
	passing_on = false;
	return id;
}

void roctxRangeStop(uint64_t id)
{
	FIND_NEXT(roctxRangeStop);
	send_event(RING_RANGE_STOP, NULL, id);
	if (next)
		next(id);
	passing_on = false;
}

struct roctx_call {
	const char *text;
	uint64_t id;
};

// The operations are numbered in the order of their records.
static int on_roctx_call(uint32_t domain, uint32_t operation, void *data)
{
	enum {
		ROCTX_DOMAIN = 6
	};
	const struct roctx_call *call = data;
	if (!passing_on && domain == ROCTX_DOMAIN && operation <= RING_RANGE_STOP - RING_MARK)
		send_event(RING_MARK + operation, call->text, call->id);
	return 0;
}

void roctx_listen(void)
{
	void (*listen)(__typeof__(on_roctx_call) *) =
		export_anywhere("roctxRegisterTracerCallback");
	if (listen && !export_anywhere("roctracer_version_major"))
		listen(on_roctx_call);
}
