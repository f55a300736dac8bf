#include "symbolize/runtimes/jvm/places.h"

#include "symbolize/runtimes/frames.h"

// clang-format off
static const char *const *const methods[] = {
	[PLACE_REST] = NAMES(
		"org.apache.tomcat.util.threads.ThreadPoolExecutor.getTask",
		"org.apache.catalina.core.StandardServer.await",
		"org.eclipse.jetty.util.thread.QueuedThreadPool$Runner.idleJobPoll",
		"org.eclipse.jetty.util.thread.ReservedThreadExecutor$ReservedThread.reservedWait",
		"org.eclipse.jetty.server.Server.join"),
	[PLACE_BORROWING] = NAMES(
		"com.zaxxer.hikari.util.ConcurrentBag.borrow",
		"org.apache.commons.pool2.impl.GenericObjectPool.borrowObject",
		"org.apache.http.pool.AbstractConnPool.getPoolEntryBlocking"),
	[PLACE_REQUEST] = NAMES(
		"com.sun.net.httpserver.Filter$Chain.doFilter",
		"javax.servlet.http.HttpServlet.service",
		"jakarta.servlet.http.HttpServlet.service",
		"org.eclipse.jetty.server.Server.handle"),
};
// clang-format on

bool jvm_is_in(const struct thread_view *thread, enum jvm_place place)
{
	vec_each(frame, &thread->backtrace.frames)
		if (frame_source_site(frame) &&
		    symbol_is_among(frame_source_site(frame)->function, methods[place]))
			return true;
	return false;
}
