"""The conversations that we remember, under a cap, and the index that finds them."""

import random
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from itertools import islice
from typing import Any

from otel_tokens.conversations.blocks import ContextState
from otel_tokens.conversations.lines import LineIndex
from otel_tokens.model import EMPTY
from otel_tokens.runtime.guard import LOCK, after_fork

MAX_CONVERSATIONS = 2000
MAX_BYTES = 128 * 2**20
MAX_DOUBTFUL = 50
_RECENT_KEYS = 6  # How many calls back a branch or an edit can still find its conversation.

_random = random.Random()  # Our own, so that an app's seeded sequence is not disturbed.
_process = ""


def _name_process() -> None:
    """A conversation's id begins with its process's, so that a report can tell which ones saw each other."""
    global _process
    _random.seed()
    _process = f"{_random.getrandbits(24):06x}"


_name_process()
after_fork(_name_process)


class ConversationOwner:
    """The run that a conversation belongs to."""

    __slots__ = ("agent", "client", "open", "last")

    def __init__(self, agent: str = "", client: str = "") -> None:
        self.agent = agent
        self.client = client  # The framework or program that makes its calls, if advice has lines of code for it.
        self.open = True
        self.last: Conversation | None = None


class Conversation:
    __slots__ = ("id", "state", "owner", "given_id", "family", "seen", "lines", "keys", "recent", "replies", "weight")

    def __init__(self, owner: ConversationOwner, given_id: str, seen: dict[Any, int], lines: LineIndex) -> None:
        self.id = f"{_process}-{_random.getrandbits(44):011x}"
        self.family = self.id  # The first of the conversations that open like it.
        self.state = FORGOTTEN
        self.weight = 0  # As the store last counted it.
        self.owner = owner
        self.given_id = given_id
        self.seen = seen
        self.lines = lines
        self.keys: list[Hashable] = []  # Its index entries that last.
        self.recent: list[Hashable] = []  # Those of its latest calls.
        self.replies: Mapping[str, ContextState] = EMPTY  # By the id that a server-side history would name.

    def note_reply(self, reply_id: str, state: ContextState) -> None:
        self.replies = dict([*self.replies.items(), (reply_id, state)][-_RECENT_KEYS:])


class ConversationStore:
    """Least recently used conversations go first. Methods that change it are called with LOCK held."""

    def __init__(self) -> None:
        self._by_age: OrderedDict[Conversation, None] = OrderedDict()
        self._doubtful: dict[Conversation, None] = {}
        self._weight = 0
        self._index: dict[Hashable, dict[Conversation, None]] = {}

    def __len__(self) -> int:
        return len(self._by_age)

    def newest(self, key: Hashable) -> Conversation | None:
        with LOCK:
            return next(reversed(self._index.get(key, ())), None)

    def find(self, key: Hashable, limit: int) -> list[Conversation]:
        """Newest first."""
        if key not in self._index:
            return []
        with LOCK:
            return list(islice(reversed(self._index.get(key, {})), limit))

    def save(
        self, conversation: Conversation, lasting: list[Hashable], recent: list[Hashable], is_doubtful: bool
    ) -> None:
        """A conversation `is_doubtful` if the app dropped its only reply. Few of those go on, so few are kept."""
        index, own = self._index, conversation.recent
        for key in lasting + recent:
            if key not in index:
                index[key] = {conversation: None}
            elif conversation not in index[key]:
                index[key][conversation] = None
            elif key in own:
                own.remove(key)
        conversation.keys += lasting
        own += recent
        while len(own) > _RECENT_KEYS:
            self._unlink(own.pop(0), conversation)

        state = conversation.state
        weight = state.weight + state.reply_weight + 100 * len(conversation.seen) + conversation.lines.weight
        if conversation.replies is not EMPTY:
            for earlier in conversation.replies.values():  # Each keeps its own reply, and what has since been dropped.
                if earlier is not state:
                    weight += earlier.reply_weight + max(0, earlier.weight - state.weight)
        self._weight += weight - conversation.weight
        conversation.weight, self._by_age[conversation] = weight, None
        self._by_age.move_to_end(conversation)
        if is_doubtful:
            self._doubtful[conversation] = None
            if len(self._doubtful) > MAX_DOUBTFUL:
                self._remove(next(iter(self._doubtful)))
        elif self._doubtful:
            self._doubtful.pop(conversation, None)
        if weight > MAX_BYTES:
            self._forget(conversation)
        while self._weight > MAX_BYTES or len(self._by_age) > MAX_CONVERSATIONS:
            self._forget(next(iter(self._by_age)))

    def _remove(self, conversation: Conversation) -> None:
        del self._by_age[conversation]
        self._doubtful.pop(conversation, None)
        self._weight, conversation.weight = self._weight - conversation.weight, 0
        for key in conversation.keys + conversation.recent:
            self._unlink(key, conversation)
        conversation.keys, conversation.recent = [], []

    def _forget(self, conversation: Conversation) -> None:
        """A run may still point at it, which must not keep its text alive."""
        self._remove(conversation)
        conversation.state, conversation.replies, conversation.seen = FORGOTTEN, EMPTY, {}
        conversation.lines = LineIndex()

    def _unlink(self, key: Hashable, conversation: Conversation) -> None:
        if (bucket := self._index.get(key)) is not None:
            bucket.pop(conversation, None)
            if not bucket:
                del self._index[key]


FORGOTTEN = ContextState()
