"""Decodes a trace with protoc, and pairs its events as Perfetto does."""

import ast
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tests.support.machine import Json
from tests.support.need import need_programs

STATE_CLEARED = 1


@dataclass
class Slice:
    track: int
    name: str
    start: int
    end: int
    depth: int
    event: Json


def decode(trace: bytes) -> list[Json]:
    text = subprocess.run(
        [need_programs("protoc"), "--decode=Trace", "trace.proto"],
        input=trace,
        check=True,
        capture_output=True,
        cwd=Path(__file__).parent,
    ).stdout.decode()
    packets: list[Json] = []
    nest: list[Json] = [{}]
    for line in map(str.strip, text.splitlines()):
        assert not line[0].isdigit(), f"a field that the schema lacks: {line}"
        key, _, value = line.partition(": ")
        if line == "}":
            nest.pop()
        elif not value:
            nest[-1][key[:-2]] = message = dict[str, object]()
            if key == "annotation {":
                nest[-1].setdefault("annotations", []).append(message)
            nest.append(message)
            packets += [message] if len(nest) == 2 else []
        elif key in ("flow", "ending_flow"):
            nest[-1].setdefault(key, []).append(int(value))
        elif value[0] == '"':
            nest[-1][key] = ast.literal_eval("b" + value).decode()
        else:
            nest[-1][key] = value if value.isalpha() else int(value)
    return packets


class Trace:
    def __init__(self, trace: bytes, is_whole: bool = True) -> None:
        """Without `is_whole`, slices may still be open, and then have no length."""
        self.packets = packets = decode(trace)
        self.tracks = {p["track"]["id"]: p["track"] for p in packets if "track" in p}
        names: dict[int, str] = {}
        for packet in packets:
            if packet.get("flags", 0) & STATE_CLEARED:
                names = {}
            if "interned" in packet:
                names[packet["interned"]["name"]["id"]] = packet["interned"]["name"]["text"]
            if "name" in packet.get("event", {}):
                packet["name"] = names[packet["event"]["name"]]
        self.slices: list[Slice] = []
        self.values: dict[int, list[int]] = defaultdict(list)
        begun: dict[int, list[Slice]] = defaultdict(list)
        for packet in sorted(
            (p for p in packets if "event" in p), key=lambda p: int(p["timestamp"])
        ):
            event, time = packet["event"], packet["timestamp"]
            track = self.tracks[event["track"]]["id"]
            if event["type"] == "COUNTER":
                self.values[track].append(event["value"])
            elif event["type"] == "END":
                begun[track].pop().end = time
            else:
                depth = len(begun[track])
                self.slices.append(Slice(track, packet["name"], time, time, depth, event))
                begun[track] += self.slices[-1:] if event["type"] == "BEGIN" else []
        assert not is_whole or not any(begun.values())

    def on(self, track_name: str) -> list[Slice]:
        return [
            piece
            for piece in self.slices
            if self.tracks[piece.track].get("name", "").startswith(track_name)
        ]
