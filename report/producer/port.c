#include "report/producer/port.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "core/profile.h"
#include "report/formats/protobuf.h"
#include "report/producer/fields.h"

#define MAX_FRAME_BYTES (128 * KIB) // Perfetto's own limit
#define MAX_UNSENT_BYTES MIB
#define WANTED_MEMORY_BYTES MIB
// The service's buffer gives a whole page to a chunk, however little is in it.
#define WANTED_PAGE_BYTES (4 * KIB)

// The field numbers of Perfetto's schema.
// clang-format off
enum { FRAME_REQUEST = 2, FRAME_BIND, FRAME_BOUND, FRAME_INVOKE, FRAME_REPLY, FRAME_ERROR };
enum { BIND_NAME = 1 };
enum { BOUND_SUCCESS = 1, BOUND_SERVICE, BOUND_METHOD };
enum { METHOD_ID = 1, METHOD_NAME };
enum { INVOKE_SERVICE = 1, INVOKE_METHOD, INVOKE_ARGUMENTS, INVOKE_DROP_REPLY };
enum { REPLY_SUCCESS = 1, REPLY_BODY = 3 };
enum { INITIALIZE_PAGE_BYTES = 1, INITIALIZE_BYTES, INITIALIZE_NAME, INITIALIZE_SCRAPING,
       INITIALIZE_VERSION = 8 };
enum { SCRAPING_DISABLED = 2 };
enum { REGISTER_SOURCE = 1 };
enum { REGISTERED_ERROR = 1 };
enum { SOURCE_NAME = 1, SOURCE_NOTIFIES_STOP, SOURCE_NOTIFIES_START, SOURCE_HANDLES_CLEAR };
enum { WRITER_ID = 1, WRITER_BUFFER };
enum { COMMIT_CHUNK = 1, COMMIT_FLUSH = 3 };
enum { CHUNK_PAGE = 1, CHUNK_INDEX, CHUNK_BUFFER };
enum { ASYNC_START = 1, ASYNC_STOP, ASYNC_SET_UP, ASYNC_FLUSH = 5, ASYNC_CLEAR = 7 };
enum { INSTANCE_ID = 1, START_CONFIG };
enum { CONFIG_BUFFER = 2, CONFIG_STOP_TIMEOUT_MS = 7 };
enum { SET_UP_PAGE_KIB = 1 };
enum { FLUSH_ID = 2 };
// clang-format on

// The first requests, in the order in which they are made.
enum {
	BINDING = 1,
	INITIALIZING,
	LISTENING,
	REGISTERING,
};

static const char *const method_names[METHOD_COUNT] = {
	[INITIALIZE_CONNECTION] = "InitializeConnection",
	[GET_ASYNC_COMMAND] = "GetAsyncCommand",
	[REGISTER_DATA_SOURCE] = "RegisterDataSource",
	[REGISTER_TRACE_WRITER] = "RegisterTraceWriter",
	[UNREGISTER_TRACE_WRITER] = "UnregisterTraceWriter",
	[NOTIFY_STARTED] = "NotifyDataSourceStarted",
	[NOTIFY_STOPPED] = "NotifyDataSourceStopped",
	[COMMIT_DATA] = "CommitData",
	[SYNC] = "Sync",
};

#define break_off(port, ...) ((port)->state = PORT_BROKEN, error_set(&(port)->why, 0, __VA_ARGS__))

const char *port_address(void)
{
	return getenv("PERFETTO_PRODUCER_SOCK_NAME")
		       ?: access("/run/perfetto", X_OK) == 0 ? "/run/perfetto/traced-producer.sock"
							     : "/tmp/perfetto-producer";
}

static void add_frame(struct port *port, int kind, const struct text *message)
{
	scoped_text frame = { 0 };
	proto_integer(&frame, FRAME_REQUEST, (int64_t)++port->last_request);
	size_t opened = proto_open(&frame, kind);
	text_bytes(&frame, message->at, message->len);
	proto_close(&frame, opened);
	text_bytes(&port->out, &(uint32_t){ (uint32_t)frame.len }, sizeof(uint32_t));
	text_bytes(&port->out, frame.at, frame.len);
}

// Frees the arguments.
static void invoke(struct port *port, enum method method, struct text *arguments, bool wants_reply)
{
	scoped_text message = { 0 };
	proto_integer(&message, INVOKE_SERVICE, (int64_t)port->service);
	proto_integer(&message, INVOKE_METHOD, (int64_t)port->methods[method]);
	size_t opened = proto_open(&message, INVOKE_ARGUMENTS);
	text_bytes(&message, text_string(arguments), arguments->len);
	proto_close(&message, opened);
	proto_integer(&message, INVOKE_DROP_REPLY, !wants_reply);
	add_frame(port, FRAME_INVOKE, &message);
	text_fini(arguments);
}

static void tell(struct port *port, enum method method, int field, uint64_t value)
{
	struct text arguments = { 0 };
	proto_integer(&arguments, field, (int64_t)value);
	invoke(port, method, &arguments, false);
}

bool port_open(struct port *port, const char *address, struct error *err)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	size_t length = strlen(address);
	if (!length || length >= sizeof(name.sun_path))
		return fail(err, length ? ENAMETOOLONG : ENOENT, "%s", address);
	memcpy(name.sun_path, address, length);
	if (*address == '@')
		name.sun_path[0] = '\0';
	scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || connect(fd, (struct sockaddr *)&name,
			      (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) < 0)
		return fail(err, errno, "%s", address);
	*port = (struct port){ PORT_OPEN, .fd = fd_take(&fd), .memory_fd = -1, .awaited = BINDING };
	scoped_text message = { 0 };
	proto_string(&message, BIND_NAME, "ProducerPort");
	add_frame(port, FRAME_BIND, &message);
	return true;
}

void port_close(struct port *port)
{
	if (port->state == PORT_CLOSED)
		return;
	fd_drop(&port->fd);
	fd_drop(&port->memory_fd);
	text_fini(&port->in);
	text_fini(&port->out);
	*port = (struct port){ 0 };
}

static void remove_first(struct text *text, size_t size)
{
	if (!size)
		return;
	memmove(text->at, text->at + size, text->len - size);
	text_truncate(text, text->len - size);
}

static void take_descriptors(struct port *port, struct msghdr *message)
{
	const struct cmsghdr *header = CMSG_FIRSTHDR(message);
	if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
		return;
	for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= header->cmsg_len; at += sizeof(int)) {
		fd_drop(&port->memory_fd);
		memcpy(&port->memory_fd, CMSG_DATA(header) + at, sizeof(int));
	}
}

static void receive(struct port *port)
{
	remove_first(&port->in, port->parsed);
	port->parsed = 0;
	struct iovec room = { text_room(&port->in, 16 * KIB), 16 * KIB };
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct msghdr message = { .msg_iov = &room,
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	ssize_t got = recvmsg(port->fd, &message, MSG_CMSG_CLOEXEC);
	if (got > 0) {
		text_commit(&port->in, (size_t)got);
		take_descriptors(port, &message);
	} else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
		port->state = PORT_LOST;
	}
}

void port_exchange(struct port *port)
{
	if (port->state != PORT_OPEN)
		return;
	// If the service has gone, receiving tells.
	ssize_t sent =
		port->out.len ? send(port->fd, port->out.at, port->out.len, MSG_NOSIGNAL) : 0;
	remove_first(&port->out, (size_t)MAX(sent, 0));
	if (port->out.len > MAX_UNSENT_BYTES)
		break_off(port, "it does not read its socket");
	else
		receive(port);
}

void port_sync(struct port *port)
{
	invoke(port, SYNC, &(struct text){ 0 }, true);
	port->awaited = port->last_request;
}

static void introduce(struct port *port)
{
	struct text arguments = { 0 };
	proto_integer(&arguments, INITIALIZE_PAGE_BYTES, WANTED_PAGE_BYTES);
	proto_integer(&arguments, INITIALIZE_BYTES, WANTED_MEMORY_BYTES);
	proto_string(&arguments, INITIALIZE_NAME, "psamp");
	proto_integer(&arguments, INITIALIZE_SCRAPING, SCRAPING_DISABLED);
	proto_string(&arguments, INITIALIZE_VERSION, "psamp " PSAMP_VERSION);
	invoke(port, INITIALIZE_CONNECTION, &arguments, true);
	invoke(port, GET_ASYNC_COMMAND, &arguments, true);
	size_t source = proto_open(&arguments, REGISTER_SOURCE);
	proto_string(&arguments, SOURCE_NAME, DATA_SOURCE_NAME);
	proto_integer(&arguments, SOURCE_NOTIFIES_STOP, true);
	proto_integer(&arguments, SOURCE_NOTIFIES_START, true);
	proto_integer(&arguments, SOURCE_HANDLES_CLEAR, true);
	proto_close(&arguments, source);
	invoke(port, REGISTER_DATA_SOURCE, &arguments, true);
	// The sessions that are running already start the data source before this is answered.
	port_sync(port);
}

static void take_methods(struct port *port, struct cursor bound)
{
	if (!field_find(bound, BOUND_SUCCESS).value) {
		break_off(port, "it takes no producers on this socket");
		return;
	}
	port->service = field_find(bound, BOUND_SERVICE).value;
	for (struct field method; field_next(&bound, &method);)
		for (int i = 0; method.number == BOUND_METHOD && i < METHOD_COUNT; i++)
			if (field_is_text(field_find(method.bytes, METHOD_NAME), method_names[i]))
				port->methods[i] = field_find(method.bytes, METHOD_ID).value;
	for (int i = 0; i < METHOD_COUNT; i++)
		if (!port->methods[i])
			break_off(port, "it lacks the method %s", method_names[i]);
	introduce(port);
}

static bool decode_command(struct cursor body, struct command *command)
{
	for (struct field field; field_next(&body, &field);) {
		struct cursor config = field_find(field.bytes, START_CONFIG).bytes;
		*command = (struct command){ .id = field_find(field.bytes, INSTANCE_ID).value };
		switch (field.number) {
		case ASYNC_SET_UP:
			command->kind = COMMAND_MAP;
			command->page_kib = field_find(field.bytes, SET_UP_PAGE_KIB).value;
			return true;
		case ASYNC_START:
			command->kind = COMMAND_START;
			command->buffer = (uint32_t)field_find(config, CONFIG_BUFFER).value;
			command->stop_timeout_ms =
				(uint32_t)field_find(config, CONFIG_STOP_TIMEOUT_MS).value;
			return true;
		case ASYNC_STOP:
			command->kind = COMMAND_STOP;
			return true;
		case ASYNC_FLUSH:
			command->kind = COMMAND_FLUSH;
			command->id = field_find(field.bytes, FLUSH_ID).value;
			return true;
		case ASYNC_CLEAR:
			command->kind = COMMAND_CLEAR;
			command->instances = field.bytes;
			return true;
		default:
			break;
		}
	}
	return false;
}

bool command_names(const struct command *command, uint64_t instance)
{
	struct cursor in = command->instances;
	for (struct field field; field_next(&in, &field);)
		if (field.number == INSTANCE_ID && field.value == instance)
			return true;
	return false;
}

static bool is_well_formed(struct cursor message)
{
	for (struct field field; field_next(&message, &field);)
		;
	return !message.failed;
}

// Returns whether it is a command.
static bool take_frame(struct port *port, struct cursor frame, struct command *command)
{
	uint64_t request = field_find(frame, FRAME_REQUEST).value;
	struct cursor reply = field_find(frame, FRAME_REPLY).bytes,
		      body = field_find(reply, REPLY_BODY).bytes;
	if (!is_well_formed(frame) || !is_well_formed(body) || !request ||
	    request > port->last_request)
		break_off(port, "it sent a malformed message");
	else if (port->awaited == BINDING)
		take_methods(port, field_find(frame, FRAME_BOUND).bytes);
	else if (!field_find(reply, REPLY_SUCCESS).value ||
		 (request == REGISTERING && field_find(body, REGISTERED_ERROR).bytes.size))
		break_off(port, "it refused %s", request <= REGISTERING ? "psamp" : "a request");
	else if (request == port->awaited)
		port->awaited = 0;
	else if (request == LISTENING)
		return decode_command(body, command);
	return false;
}

bool port_next_command(struct port *port, struct command *command)
{
	while (port->state == PORT_OPEN) {
		struct cursor in = { (uint8_t *)port->in.at, port->in.len, .offset = port->parsed };
		uint64_t size = cursor_unsigned(&in, sizeof(uint32_t));
		const uint8_t *frame = cursor_take(&in, size);
		if (size > MAX_FRAME_BYTES)
			break_off(port, "it sent a message that is too long");
		if (!frame || port->state != PORT_OPEN)
			break;
		port->parsed = in.offset;
		if (size && take_frame(port, cursor_over(frame, size), command))
			return true;
	}
	return false;
}

void port_begin_instance(struct port *port, uint64_t instance, uint16_t writer, uint64_t buffer)
{
	struct text arguments = { 0 };
	proto_integer(&arguments, WRITER_ID, writer);
	proto_integer(&arguments, WRITER_BUFFER, (int64_t)buffer);
	invoke(port, REGISTER_TRACE_WRITER, &arguments, false);
	tell(port, NOTIFY_STARTED, INSTANCE_ID, instance);
}

void port_end_instance(struct port *port, uint64_t instance, uint16_t writer)
{
	if (writer)
		tell(port, UNREGISTER_TRACE_WRITER, WRITER_ID, writer);
	tell(port, NOTIFY_STOPPED, INSTANCE_ID, instance);
}

// The reply is wanted only because it wakes the producer when the pages are free again.
void port_commit(struct port *port, const struct ids *pages, uint64_t buffer)
{
	struct text arguments = { 0 };
	vec_each(page, pages) {
		size_t chunk = proto_open(&arguments, COMMIT_CHUNK);
		proto_integer(&arguments, CHUNK_PAGE, *page);
		proto_integer(&arguments, CHUNK_INDEX, 0);
		proto_integer(&arguments, CHUNK_BUFFER, (int64_t)buffer);
		proto_close(&arguments, chunk);
	}
	invoke(port, COMMIT_DATA, &arguments, true);
}

void port_answer_flush(struct port *port, uint64_t flush)
{
	tell(port, COMMIT_DATA, COMMIT_FLUSH, flush);
}
