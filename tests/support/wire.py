"""A client written from docs/protocol.md alone. Its codes are read from that page's tables."""

import ipaddress
import re
import socket
import struct
from dataclasses import dataclass

from support import PATIENCE, pages


def _codes(heading):
    rows = re.findall(r"^\| (\d+) \| `(\w+)` \|", pages.section("protocol.md", heading), re.M)
    return {name: int(code) for code, name in rows}


def _names(heading):
    return {code: name for name, code in _codes(heading).items()}


FRAMES, FORMS, ARGUMENTS = _codes("Frame types"), _codes("Key forms"), _codes("Arguments")
REPLIES, ERRORS = _names("Reply types"), _names("Error codes")
OUTCOMES, REASONS, COLORS = _names("Outcomes"), _names("Reasons"), _names("Colours")

HELLO = b"RZ" + struct.pack("<H", 1)
MAX_FRAME = 262_144
NEVER = 2**64 - 1


def frame(name, *body):
    content = bytes([FRAMES[name]]) + b"".join(body)
    return struct.pack("<I", len(content)) + content


def raw_key(flags, content):
    return struct.pack("<BH", flags, len(content)) + content


def _key(key, flags=0):
    if isinstance(key, list):
        return raw_key(flags | FORMS["PARTS"], b"".join(map(_key, key)))
    if isinstance(key, ipaddress.IPv4Address | ipaddress.IPv6Address):
        return raw_key(flags | FORMS["IP"], key.packed)
    return raw_key(flags | FORMS["TEXT"], key.encode() if isinstance(key, str) else key)


def _argument(name, value):
    if name == "color":
        return bytes([_codes("Colours")[value]])
    if isinstance(value, str):
        return bytes([len(value.encode())]) + value.encode()
    return struct.pack("<Q", value)


def item(zone, key, **arguments):
    names = sorted(arguments, key=ARGUMENTS.__getitem__)
    flags = sum(ARGUMENTS[name] for name in names)
    tail = b"".join(_argument(name, arguments[name]) for name in names)
    return struct.pack("<H", zone) + _key(key, flags) + tail


@dataclass
class Error:
    kind: str
    message: str


@dataclass
class Zone:
    number: int
    on_error: int
    dry_run: int
    limit: int


def _decision(reply):
    outcome, reason, color, flags, index, *numbers = struct.unpack("<x5B2x5Q", reply)
    limit, remaining, retry_after, reset_after, delay = numbers
    return {
        "outcome": OUTCOMES[outcome],
        "allowed": OUTCOMES[outcome] in ("allow", "delay"),
        "reason": REASONS[reason],
        "color": COLORS[color] if color else None,
        "would_deny": bool(flags & 1),
        "index": index,
        "limit": limit,
        "remaining": remaining,
        "retry_after": None if retry_after == NEVER else retry_after / 1e9,
        "reset_after": reset_after / 1e9,
        "delay": delay / 1e9,
    }


class Connection:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(path))
        self.send = self.socket.sendall
        self._reader = self.socket.makefile("rb")

    def close(self):
        self._reader.close()
        self.socket.close()

    def read(self, length):
        content = self._reader.read(length)
        assert len(content) == length, "the daemon closed the connection"
        return content

    def has_ended(self):
        try:
            return self._reader.read(1) == b""
        except ConnectionResetError:  # It closed with some of our bytes unread.
            return True

    def reply(self):
        """A decision as a dict, an `Error`, a `Zone`, a count, notes, or another reply's name."""
        start = self.read(8)
        name = REPLIES[start[0]]
        if name == "DECISION":
            return _decision(start + self.read(40))
        code, length = struct.unpack("<xB2xI", start)
        payload = self.read(length)
        if name == "ERROR":
            return Error(ERRORS[code], payload.decode())
        if name == "COUNT":
            return struct.unpack("<Q", payload)[0]
        if name == "NOTES":
            return payload.decode().splitlines()
        return Zone(*struct.unpack_from("<HBBQ", payload)) if name == "ZONE" else name

    def ask(self, name, *body):
        self.send(frame(name, *body))
        return self.reply()

    def open(self, zone):
        return self.ask("OPEN", zone.encode()).number

    def play(self, step):
        """Sends a step of the vectors, and gives the answer as `vectors.assert_step` takes it."""
        requests, items = step.get("requests", [step]), []
        for request in requests:
            zone = self.ask("OPEN", request["zone"].encode())
            if isinstance(zone, Error):
                return zone.kind
            arguments = {name: request[name] for name in ARGUMENTS if name in request}
            if "max_delay" in arguments:
                arguments["max_delay"] = round(arguments["max_delay"] * 1e9)
            items.append(item(zone.number, request["key"], **arguments))

        def answer(first):
            reply = self.reply()
            if isinstance(reply, Error):
                return reply.kind
            return reply | {"zone": requests[first + reply["index"]]["zone"]}

        op = step.get("op", "check")
        self.send(frame("CHECK" if op == "check_many" else op.upper(), *items))
        return [answer(place) for place in range(len(items))] if op == "check_many" else answer(0)
