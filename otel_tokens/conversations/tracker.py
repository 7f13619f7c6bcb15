"""Follows conversations from call to call: plan before a call is sent, commit once it is billed."""

import sys
from collections.abc import Callable, Hashable, Mapping
from operator import itemgetter
from typing import Any

from otel_tokens.conversations import deltas, matching, sections
from otel_tokens.conversations.align import Alignment, Prompt
from otel_tokens.conversations.bill_split import Sizes
from otel_tokens.conversations.blocks import ContextState, fingerprint, weigh, weigh_json
from otel_tokens.conversations.classify import Classifier
from otel_tokens.conversations.lines import CHARACTERS_PER_CALL, LineIndex
from otel_tokens.conversations.plan import UNLIKE, PromptPlan
from otel_tokens.conversations.prefix import compare_openings, compare_turns
from otel_tokens.conversations.store import FORGOTTEN, Conversation, ConversationOwner, ConversationStore
from otel_tokens.estimation.sizing import Sizer
from otel_tokens.model import EMPTY, SERVER, ContextDelta, Echo, Media, Reply, Request
from otel_tokens.runtime.guard import LOCK

MAX_LISTED = 400  # Blocks on one span. Past it the smallest are left out, and the analysis says that it is partial.
_MAX_MODELS = 500
_tokens_in = itemgetter(1)
_NOTHING = ContextState()
_ALIKE = 100  # Tokens that two openings must have in common to be of one family.


class ConversationTracker:
    def __init__(
        self,
        tokenizer: Callable[[str], Any] | None = None,
        tool_categories: Mapping[str, str] | None = None,
        *,
        is_live: bool = True,
    ) -> None:
        """Calls that are not live have no span to fit in, and no app that waits."""
        self.store = ConversationStore()
        self._tokenizer = tokenizer
        self._max_listed = MAX_LISTED if is_live else sys.maxsize
        self._max_traced = CHARACTERS_PER_CALL if is_live else sys.maxsize
        self._classifier = Classifier(tool_categories or {})
        self._sizers: dict[tuple[str, int, str], Sizer] = {}
        self._nobody = ConversationOwner()

    def sizer(self, host: str, model: str, port: int = 0) -> Sizer:
        sizer = self._sizers.get((host, port, model))
        if sizer is None:
            if len(self._sizers) >= _MAX_MODELS:
                self._sizers.clear()
            sizer = self._sizers[host, port, model] = Sizer(model, self._tokenizer, host)
        return sizer

    def plan(
        self, request: Request, sizer: Sizer, owner: ConversationOwner | None = None, given_id: str = ""
    ) -> PromptPlan:
        """Changes nothing that is shared, so a call that is refused or fails leaves no trace."""
        owner = owner or self._nobody
        if request.previous_id or request.conversation_id:
            return self._plan_held(request, sizer, owner, given_id)
        prompt, last = Prompt(request, sizer), owner.last
        if last and last.given_id == given_id:
            state = last.state
            # After a longer gap, some other conversation with the same beginning may be the better match.
            if len(prompt.items) - len(state.items) <= 3 and matching.extends(prompt, state):
                return self._adopt(Alignment(prompt, state, True), owner, given_id, last)
        # A run that opens with a bare question starts a conversation, whoever else has asked it.
        alone = owner is not self._nobody and not given_id and not matching.has_history(prompt)
        found = None if alone and not last else matching.by_content(self.store, prompt, owner, given_id)
        if found and not (alone and found[0].owner is not owner):
            aligned = Alignment(prompt, found[1], found[2])
            if found[2] or matching.is_related(aligned):
                return self._adopt(aligned, owner, given_id, found[0])
        return self._plan_unmatched(prompt, owner, given_id, alone)

    def _plan_held(self, request: Request, sizer: Sizer, owner: ConversationOwner, given_id: str) -> PromptPlan:
        key = ("reply", request.previous_id) if request.previous_id else ("held", request.conversation_id)
        if conversation := self.store.newest(key):
            state = conversation.replies.get(request.previous_id) if request.previous_id else conversation.state
            if state:
                prompt = Prompt(request, sizer, state)
                aligned = Alignment(prompt, state, matching.extends(prompt, state))
                return self._adopt(aligned, owner, given_id, conversation)
        aligned = Alignment(Prompt(request, sizer), _NOTHING, True)
        return PromptPlan(aligned, Sizes(aligned), owner, given_id, history_unknown=True)

    def _plan_unmatched(self, prompt: Prompt, owner: ConversationOwner, given_id: str, alone: bool) -> PromptPlan:
        """No remembered call ends inside this prompt: it is a rewind, a summary, or a new conversation."""
        keys = matching.lasting_keys(prompt, given_id)
        template_key, opening_key, id_key, *alike_keys = keys
        last = None if owner is self._nobody else owner.last
        parent = last if last and opening_key in last.keys else self.store.newest(opening_key)
        if parent and alone and parent.owner is not owner:
            parent = None
        if not parent and id_key:
            parent = self.store.newest(id_key)
        if not parent and last:
            parent = matching.by_summary(self.store, prompt, template_key, last)

        if parent:
            plan = self._adopt(Alignment(prompt, parent.state, False), owner, given_id, parent)
            plan.keys = keys
            return plan
        alike = next(filter(None, map(self.store.newest, filter(None, (template_key, *alike_keys)))), None)
        template, family = (alike.state, alike.family) if alike else (None, "")
        aligned, hidden = Alignment(prompt, _NOTHING, True, template), prompt.request.hidden_input
        return PromptPlan(
            aligned,
            Sizes(aligned),
            owner,
            given_id,
            family=family,
            template=template,
            keys=keys,
            history_unknown=hidden,
        )

    def _adopt(self, aligned: Alignment, owner: ConversationOwner, given_id: str, parent: Conversation) -> PromptPlan:
        comparison, theirs = compare_turns(aligned, aligned.prompt.request.model), parent.owner
        plan = PromptPlan(aligned, Sizes(aligned), owner, given_id, parent, comparison=comparison, family=parent.family)
        if theirs is not owner and (theirs.agent != owner.agent or (theirs.open and theirs is not self._nobody)):
            plan.parent = None  # A sub-agent that was handed its parent's messages has a context of its own.
        elif aligned.appended or matching.goes_on(aligned):
            return plan
        elif matching.replaces_history(aligned, bool(given_id)):
            plan.continues = False
        else:
            plan.parent = None
        if plan.parent is None:
            plan.template = aligned.base
        return plan

    def expected_categories(self, plan: PromptPlan) -> dict[str, int]:
        """For a call that was never billed."""
        plan.sizes.settle(None, Reply(), plan.history_unknown)
        return _categories(plan.sizes, 0)

    def commit(
        self, plan: PromptPlan, billed: int | None, reply: Reply, needs_delta: bool = True
    ) -> tuple[dict[str, int], ContextDelta | None]:
        """Size the new blocks and remember the call. Return its categories, which add up to `billed`, and its delta."""
        aligned, sizes, parent = plan.aligned, plan.sizes, plan.parent
        base, prompt, request = aligned.base, aligned.prompt, aligned.prompt.request
        seen = parent.seen if parent else _fingerprints(aligned) if base.blocks else {}
        if aligned.fresh:
            self._classifier.label(aligned.fresh, aligned.blocks, seen)
        sent = min(reply.prompt_tokens, billed) if billed and reply.prompt_tokens else billed
        sizes.settle(sent, reply, plan.history_unknown)
        if plan.template and needs_delta:
            _compare_with_template(plan, plan.template)
        lines = parent.lines if parent else LineIndex()
        if parent and not (plan.continues and parent.state is base):
            lines = lines.copy()
        echoes = self._trace(plan, lines, reply) if aligned.fresh and needs_delta else None
        if sections.any_named():
            plan.sections = sections.measure(aligned.fresh, aligned.blocks, prompt.sizer) or EMPTY
        kept_reply = reply.output if request.stored or reply.called else ()
        state = ContextState(
            items=aligned.items,
            counts=aligned.counts,
            blocks=aligned.blocks,
            totals=sizes.totals,
            tokens=sum(sizes.totals.values()),
            server=sizes.server,
            tool_count=len(prompt.tools),
            first_message=prompt.first_message,
            model=request.model,
            number=1,
            weight=base.weight + weigh(aligned.fresh) - (weigh(aligned.dropped) if aligned.dropped else 0),
            guessed=not billed,
            reply=kept_reply,
            reply_weight=weigh_json(kept_reply) if kept_reply else 0,
            awaits_tools=bool(reply.called),
            sizer=prompt.sizer,
        )
        last = plan.owner.last
        lost_track = last is not None and last.state is FORGOTTEN and plan.owner is not self._nobody
        conversation, whole = self._remember(plan, state, seen, lines, reply)
        categories = _categories(sizes, billed - sent if billed and sent else 0)
        if not needs_delta:
            return categories, None
        return categories, deltas.describe(
            plan, conversation, state, echoes, whole=whole, lost_track=lost_track, max_listed=self._max_listed
        )

    def _trace(self, plan: PromptPlan, lines: LineIndex, reply: Reply) -> list[Echo] | None:
        """A first call's text waits for a second call, so that a conversation of one call costs nothing here."""
        echoes = lines.trace(plan.aligned.fresh, self._max_traced if plan.parent else 0)
        if lines.weight and not reply.called:
            read = plan.aligned.prompt.request.format.message_parts
            if quotes := lines.quotes_in([part for item in reply.output for part in read(item)]):
                return [*(echoes or ()), *quotes]
        return echoes

    def _remember(
        self, plan: PromptPlan, state: ContextState, seen: dict[Any, int], lines: LineIndex, reply: Reply
    ) -> tuple[Conversation, bool]:
        """The conversation that the call is now the end of, and whether its run has yet to see the whole context."""
        parent, base, prompt = plan.parent, plan.aligned.base, plan.aligned.prompt
        request = prompt.request
        recent: list[Hashable] = [matching.end_key(plan.given_id, state.blocks[-1].part)] if state.blocks else []
        with LOCK:
            # Another call may have gone on from the same point meanwhile, which makes this one a branch.
            if parent and plan.continues and parent.state is base is not FORGOTTEN:
                conversation, state.number, keys = parent, base.number + 1, []
            else:
                conversation = Conversation(plan.owner, plan.given_id, seen.copy() if parent else seen, lines)
                conversation.family = plan.family or conversation.id
                keys = list(filter(None, plan.keys or matching.lasting_keys(prompt, plan.given_id)))
                if request.conversation_id:
                    keys.append(("held", request.conversation_id))
            if request.stored and reply.id:
                conversation.note_reply(reply.id, state)
                recent.append(("reply", reply.id))
            whole = conversation is not parent or conversation.owner is not plan.owner
            conversation.state, conversation.owner, plan.owner.last = state, plan.owner, conversation
            self.store.save(conversation, keys, recent, is_doubtful=reply.dropped and not parent)
        return conversation, whole


def _compare_with_template(plan: PromptPlan, template: ContextState) -> None:
    """A new conversation stays in its template's family only if the two open alike."""
    plan.comparison = UNLIKE if plan.sizes.expected < _ALIKE else compare_openings(template.blocks, plan.aligned.blocks)
    if plan.comparison.shared < _ALIKE and not plan.comparison.change:
        plan.family = ""


def _categories(sizes: Sizes, later_passes: int) -> dict[str, int]:
    categories = dict(filter(_tokens_in, sizes.totals.items()))
    if added := sizes.server + later_passes:
        categories[SERVER] = categories.get(SERVER, 0) + added
    return categories


def _fingerprints(aligned: Alignment) -> dict[Any, int]:
    """For a conversation that starts with blocks from another."""
    return {
        fingerprint(block.part.detail.source) if type(block.part.detail) is Media else hash(block.part.text): serial
        for block in aligned.blocks
        if (serial := block.content)
    }
