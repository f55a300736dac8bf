#include "symbolize/runtimes/go/errands.h"

#include "core/text.h"

// clang-format off
static const struct cause
	no_connection = { "pool-exhausted", "waits for ", ", and none of those that are taken is in a query",
		"give each connection back on every path: close all Rows, and commit or roll back each Tx; and make no query while holding one of those" },
	no_reader = { "no-receiver", "waits for ", ", and no goroutine is left that would read from it",
		"read it to its end or close the reader, on every path and in another goroutine than the writer's" },
	no_writer = { "no-sender", "waits for ", ", and no goroutine is left that would write to it or close it",
		"close the writer on every path, errors included, and write in another goroutine than the reader's" };

static const struct go_errand errands[] = {
	{ "database/sql.(*DB).conn", "a connection of a database/sql pool", &no_connection, "database/sql." },
	{ "io.(*pipe).write", "the reader of an io.Pipe", .cause = &no_reader },
	{ "io.(*pipe).read", "the writer of an io.Pipe", .cause = &no_writer },
	{ "net/http.(*persistConn).roundTrip", .object = "the answer to an HTTP request" },
	{ "net/http.(*http2ClientConn).RoundTrip", .object = "the answer to an HTTP request" },
	{ "net/http.(*Transport).getConn", .object = "a connection for an HTTP request" },
	{ "net/http.(*bodyEOFSignal).Read", .object = "the body of an HTTP response" },
	{ "net/http.http2transportResponseBody.Read", .object = "the body of an HTTP response" },
	{ "net/http.(*Server).Shutdown", .object = "the requests that a server has to finish before it shuts down" },
	{ "net.(*Resolver).lookupIPAddr", .object = "a host's address" },
	{ "net.(*netFD).connect", .object = "a connection to be accepted" },
	{ "os/exec.(*Cmd).Wait", .object = "the end of a command's output, which its own children may keep open" },
};
// clang-format on

const struct go_errand *go_errand_of(const char *function)
{
	for (size_t i = 0; i < ARRAY_SIZE(errands); i++)
		if (same_string(function, errands[i].function))
			return &errands[i];
	return NULL;
}
