"""What the tracker has worked out about a call before it is sent."""

from collections.abc import Hashable, Mapping, Sequence

from msgspec import Struct

from otel_tokens.conversations.align import Alignment
from otel_tokens.conversations.bill_split import Sizes
from otel_tokens.conversations.blocks import ContextState
from otel_tokens.conversations.prefix import Comparison
from otel_tokens.conversations.store import Conversation, ConversationOwner
from otel_tokens.model import EMPTY

UNLIKE = Comparison(0, None)


class PromptPlan(Struct):
    aligned: Alignment
    sizes: Sizes
    owner: ConversationOwner
    given_id: str
    parent: Conversation | None = None
    continues: bool = True  # False: a new conversation that grew out of `parent`.
    comparison: Comparison = UNLIKE
    family: str = ""
    template: ContextState | None = None  # Of another conversation, which may open alike.
    keys: Sequence[Hashable] = ()
    history_unknown: bool = False
    sections: Mapping[str, int] = EMPTY  # Known once it is committed.
