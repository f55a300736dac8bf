"""A stand-in for Perfetto's service, for one producer at a time. Where the real one would drop a
packet, a chunk or a request in silence, this one fails the test."""

import fcntl
import mmap
import os
import socket
import struct
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.support.machine import wait_until
from tests.support.perfetto import Trace

METHODS = (
    "Sync UpdateDataSource InitializeConnection RegisterDataSource UnregisterDataSource CommitData "
    "GetAsyncCommand RegisterTraceWriter UnregisterTraceWriter NotifyDataSourceStarted "
    "NotifyDataSourceStopped ActivateTriggers"
).split()
SERVICE = 7
MAX_FRAME = 128 * 1024
# The fields of a packet that only the service may set.
TRUSTED = {3, 10, 33, 35, 36, 50, 69, 79, 98, 124, 125, 133}
ONE_COMPLETE_CHUNK = 1 << 28 | 3
FIRST_CONTINUES, LAST_CONTINUES = 1, 2
Fields = dict[int, list[Any]]


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def message(*fields: tuple[int, int | bytes]) -> bytes:
    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields
    )


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def parse(data: bytes) -> Fields:
    fields: Fields = defaultdict(list)
    at = 0
    while at < len(data):
        tag, at = read_varint(data, at)
        value, at = read_varint(data, at)
        assert tag & 7 in (0, 2)
        fields[tag >> 3].append(data[at : at + value] if tag & 7 else value)
        at += value if tag & 7 else 0
    assert at == len(data), "a field runs past the end of its message"
    return fields


def framed(frame: bytes) -> bytes:
    return struct.pack("<I", len(frame)) + frame


@dataclass
class Session:
    id: int
    stop_timeout_ms: int
    packets: list[bytes] = field(default_factory=list)
    is_started: bool = False
    is_stopping: bool = False
    is_stopped: bool = False

    @property
    def buffer(self) -> int:
        return self.id + 100

    def has(self, name: str) -> bool:
        """Whether a slice or a track has had that name."""
        return any(packet.endswith(varint(len(name)) + name.encode()) for packet in self.packets[:])

    def trace(self, start: int = 0, end: int | None = None, is_whole: bool = True) -> Trace:
        return Trace(message(*((1, packet) for packet in self.packets[start:end])), is_whole)


@dataclass
class Writer:
    session: Session
    next_chunk: int = 0
    partial: bytes | None = None


class Traced:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.page_kib, self.page_count, self.is_sealed = 4, 64, True
        self.sessions: dict[int, Session] = {}
        self.flushes: dict[int, dict[int, int] | None] = {}  # each session's packets at the answer
        self.is_registered = self.is_ready = False
        self.connection: socket.socket | None = None
        self.failure: BaseException | None = None
        self.lock = threading.RLock()
        self.listener = socket.socket(socket.AF_UNIX)
        self.thread = threading.Thread(target=self.serve, daemon=True)

    def listen(self) -> None:
        self.listener.bind(str(self.path))
        self.path.chmod(0o777)
        self.listener.listen()
        self.thread.start()

    def close(self) -> None:
        with suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.hang_up()
        if self.thread.ident:
            self.thread.join()
        self.listener.close()
        if self.failure:
            raise self.failure

    def hang_up(self) -> None:
        """As if it had died and been started again."""
        with self.lock, suppress(OSError):
            self.is_registered = self.is_ready = False
            self.sessions = {}
            if self.connection:
                self.connection.shutdown(socket.SHUT_RDWR)
            self.connection = None

    @contextmanager
    def stalled(self) -> Iterator[None]:
        with self.lock:
            yield

    def wait(self, condition: Any) -> None:
        wait_until(lambda: self.failure or condition())
        if self.failure:
            raise self.failure

    def start(self, stop_timeout_ms: int = 20_000) -> Session:
        """The default makes the producer patient enough for a busy machine."""
        with self.lock:
            session = Session(len(self.sessions) + 1, stop_timeout_ms)
            self.sessions[session.id] = session
            if self.is_registered:
                self.send_start(session)
        return session

    def stop(self, session: Session) -> None:
        session.is_stopping = True
        self.command(2, (1, session.id))
        self.wait(lambda: session.is_stopped)

    def flush(self, session: Session) -> int:
        """Returns how many packets had come before the answer."""
        number = len(self.flushes) + 1
        self.flushes[number] = None
        self.command(5, (1, session.id), (2, number))
        self.wait(lambda: self.flushes[number])
        return (self.flushes[number] or {})[session.id]

    def clear(self, session: Session) -> None:
        self.command(7, (1, session.id))

    def send(self, data: bytes, fds: tuple[int, ...] = ()) -> None:
        with self.lock, suppress(ConnectionError):
            if self.connection and self.connection.fileno() >= 0:
                socket.send_fds(self.connection, [data], fds, socket.MSG_NOSIGNAL)

    def command(self, kind: int, *fields: tuple[int, Any], fds: tuple[int, ...] = ()) -> None:
        reply = message((1, 1), (2, 1), (3, message((kind, message(*fields)))))
        self.send(framed(message((2, self.commands_request), (6, reply))), fds)

    def send_start(self, session: Session) -> None:
        if not self.memory:
            fd = os.memfd_create("traced", os.MFD_ALLOW_SEALING)
            os.ftruncate(fd, self.page_kib * 1024 * self.page_count)
            fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK * self.is_sealed)
            self.memory: mmap.mmap | None = mmap.mmap(fd, 0)
            self.command(3, (1, self.page_kib), fds=(fd,))
            os.close(fd)
        config = message((1, b"psamp"), (2, session.buffer), (7, session.stop_timeout_ms))
        for set_up_then_start in 6, 1:
            self.command(set_up_then_start, (1, session.id), (2, config))

    def serve(self) -> None:
        while True:
            try:
                connection = self.listener.accept()[0]
            except OSError:
                return
            try:
                with suppress(ConnectionError):
                    self.talk(connection)
            except Exception as failure:
                self.failure = failure
                return
            finally:
                with self.lock:  # the test's thread may be sending
                    connection.close()

    def talk(self, connection: socket.socket) -> None:
        with self.lock:
            self.connection, self.memory = connection, None
            self.is_bound = self.is_initialized = False
            self.commands_request = self.last_request = 0
            self.writers: dict[int, Writer] = {}
        while len(header := connection.recv(4, socket.MSG_WAITALL)) == 4:
            [size] = struct.unpack("<I", header)
            assert size + 4 <= MAX_FRAME
            frame = connection.recv(size, socket.MSG_WAITALL)
            with self.lock:
                if len(frame) < size or self.connection is not connection:
                    return
                self.take_frame(parse(frame))

    def take_frame(self, frame: Fields) -> None:
        [request] = frame[2]
        assert request > self.last_request
        self.last_request = request
        if frame[3]:
            assert parse(frame[3][0])[1] == [b"ProducerPort"]
            methods = [
                (3, message((1, number), (2, name.encode())))
                for number, name in enumerate(METHODS, 1)
            ]
            self.send(framed(message((2, request), (4, message((1, 1), (2, SERVICE), *methods)))))
            self.is_bound = True
            return
        call = parse(frame[5][0])
        assert self.is_bound and call[1] == [SERVICE]
        method, wants_reply = METHODS[call[2][0] - 1], call[4] != [1]
        assert self.is_initialized != (method == "InitializeConnection")
        if method == "GetAsyncCommand":
            assert wants_reply
            self.commands_request = request
            return
        getattr(self, "on_" + method)(parse(call[3][0]))
        if wants_reply:
            self.send(framed(message((2, request), (6, message((1, 1), (3, b""))))))

    def on_Sync(self, arguments: Fields) -> None:
        self.is_ready = self.is_registered

    def on_InitializeConnection(self, arguments: Fields) -> None:
        assert arguments[3] == [b"psamp"]
        self.is_initialized = True

    def on_RegisterDataSource(self, arguments: Fields) -> None:
        assert self.commands_request, "commands would be lost"
        # Its name, and that it answers a stop, a start and a clearing of incremental state.
        assert parse(arguments[1][0]) == {1: [b"psamp"], 2: [1], 3: [1], 4: [1]}
        self.is_registered = True
        for session in self.sessions.values():
            self.send_start(session)

    def on_RegisterTraceWriter(self, arguments: Fields) -> None:
        [writer], [buffer] = arguments[1], arguments[2]
        assert 0 < writer < 1 << 15 and writer not in self.writers
        [session] = [each for each in self.sessions.values() if each.buffer == buffer]
        self.writers[writer] = Writer(session)

    def on_UnregisterTraceWriter(self, arguments: Fields) -> None:
        assert self.writers.pop(arguments[1][0]).partial is None

    def on_NotifyDataSourceStarted(self, arguments: Fields) -> None:
        session = self.sessions[arguments[1][0]]
        assert not session.is_started
        session.is_started = True

    def on_NotifyDataSourceStopped(self, arguments: Fields) -> None:
        session = self.sessions[arguments[1][0]]
        assert session.is_stopping and not session.is_stopped
        session.is_stopped = True

    def on_CommitData(self, arguments: Fields) -> None:
        assert not arguments[2], "patches"
        for chunk in map(parse, arguments[1]):
            assert chunk[2] == [0]
            self.take_page(chunk[1][0], chunk[3][0])
        for number in arguments[3]:
            assert self.flushes[number] is None
            assert all(writer.partial is None for writer in self.writers.values())
            self.flushes[number] = {each.id: len(each.packets) for each in self.sessions.values()}

    def take_page(self, number: int, buffer: int) -> None:
        assert self.memory and number < self.page_count
        start = number * self.page_kib * 1024
        page = self.memory[start : start + self.page_kib * 1024]
        state, _, chunk, writer_id, fragments = struct.unpack_from("<IIIHH", page)
        writer, count, flags = self.writers[writer_id], fragments & 1023, fragments >> 10
        assert state == ONE_COMPLETE_CHUNK and chunk == writer.next_chunk and count and flags < 4
        assert buffer == writer.session.buffer and not writer.session.is_stopped
        assert bool(flags & FIRST_CONTINUES) == (writer.partial is not None)
        writer.next_chunk += 1
        at = 16
        for index in range(count):
            size, after = read_varint(page, at)
            assert size and after - at <= 4 and after + size <= len(page)
            at = after + size
            writer.partial = (writer.partial or b"") + page[after:at]
            if index < count - 1 or not flags & LAST_CONTINUES:
                assert not TRUSTED & parse(writer.partial).keys()
                writer.session.packets.append(writer.partial)
                writer.partial = None
        self.memory[start + 4 : start + len(page)] = b"\xff" * (len(page) - 4)
        # The top byte last, so that the page is not free until all of its state is.
        for byte in range(4):
            self.memory[start + byte] = 0
