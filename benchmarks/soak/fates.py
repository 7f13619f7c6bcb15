"""What becomes of each call. The server finds its number in the prompt, and its span has it as the output cap."""

import zlib

FIRST_NUMBER = 1000  # No reply is this long.
TEAM_OUTPUT, NO_TEAM = 1200, -1  # The limit of a budget under which calls wait.

_SHARES = {
    "plain": 48,
    "streamed": 28,
    "closed": 4,  # The app closes the stream half way.
    "dropped": 4,
    "cycle": 6,  # Dropped inside a reference cycle, so only the garbage collector ends it.
    "rejected": 3,  # HTTP 400 or 500.
    "failed": 2,  # An error event in mid-stream.
    "broken": 2,  # The connection breaks in mid-stream.
    "cancelled": 2,  # Before any answer. A thread's call times out instead.
    "cancelled stream": 1,
}
_FATES = [fate for fate, share in _SHARES.items() for _ in range(share)]
WHOLE = ("plain", "streamed")
ABANDONED = ("closed", "dropped", "cycle")
CANCELLED = ("cancelled", "cancelled stream")
UNSTREAMED = ("plain", "rejected", "cancelled")

NOT_MADE, MADE, REFUSED = range(3)


def fate_of(number):
    return _FATES[zlib.crc32(b"%d" % number) % len(_FATES)]
