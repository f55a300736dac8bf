// A producer's connection to Perfetto's service: its wire_protocol.proto and producer_port.proto.
// Nothing here blocks, and nothing that the service sends is trusted.
#pragma once

#include "core/cursor.h"
#include "core/error.h"
#include "core/text.h"
#include "core/vec.h"

#define DATA_SOURCE_NAME "psamp"

enum method {
	INITIALIZE_CONNECTION,
	GET_ASYNC_COMMAND,
	REGISTER_DATA_SOURCE,
	REGISTER_TRACE_WRITER,
	UNREGISTER_TRACE_WRITER,
	NOTIFY_STARTED,
	NOTIFY_STOPPED,
	COMMIT_DATA,
	SYNC,
	METHOD_COUNT,
};

enum port_state {
	PORT_CLOSED,
	PORT_OPEN,
	PORT_LOST,   // the service has gone
	PORT_BROKEN, // it refused psamp or broke the protocol, as `why` says
};

// All zeros is a closed one.
struct port {
	enum port_state state;
	struct error why;
	int fd, memory_fd;
	struct text in, out;
	size_t parsed; // of `in`
	uint64_t service, methods[METHOD_COUNT];
	uint64_t last_request;
	uint64_t awaited; // the request whose answer shows that all before it is done, or 0
};

enum command_kind {
	COMMAND_MAP, // port->memory_fd
	COMMAND_START,
	COMMAND_STOP,
	COMMAND_FLUSH,
	COMMAND_CLEAR,
};

struct command {
	enum command_kind kind;
	uint64_t id; // of the instance of the data source, or of the flush
	uint64_t page_kib, buffer, stop_timeout_ms;
	struct cursor instances; // for command_names()
};

// Where the service listens, by Perfetto's own rule.
const char *port_address(void);

// Connects, and begins to register the data source. That is done when nothing is awaited.
bool port_open(struct port *port, const char *address, struct error *err);
void port_close(struct port *port);

// Sends what it can of what has been asked below, and receives a little.
void port_exchange(struct port *port);
// The command holds until the next exchange.
bool port_next_command(struct port *port, struct command *command);
// Whether a COMMAND_CLEAR is for that instance.
bool command_names(const struct command *command, uint64_t instance);

void port_begin_instance(struct port *port, uint64_t instance, uint16_t writer, uint64_t buffer);
// `writer` is 0 if it was never begun.
void port_end_instance(struct port *port, uint64_t instance, uint16_t writer);
void port_commit(struct port *port, const struct ids *pages, uint64_t buffer);
// This answers all earlier flushes too.
void port_answer_flush(struct port *port, uint64_t flush);
// Sets `awaited`.
void port_sync(struct port *port);
