"""The app under load: conversations from threads and tasks, inside runs and nested budgets."""

import asyncio
import contextvars
import gc
import inspect
import itertools
import random
import resource
import sys
import threading
import time
import traceback
from array import array
from collections import Counter
from contextlib import ExitStack, contextmanager

import otel_tokens
from benchmarks.soak import locks
from benchmarks.soak.clients import IMPATIENT, PATIENT, AsyncClients, Clients
from benchmarks.soak.fates import (
    ABANDONED,
    CANCELLED,
    FIRST_NUMBER,
    MADE,
    NO_TEAM,
    REFUSED,
    TEAM_OUTPUT,
    UNSTREAMED,
    WHOLE,
    fate_of,
)
from otel_tokens.budgets import waiting
from otel_tokens.budgets.stores.memory import MEMORY
from otel_tokens.runtime import finalizers, guard
from tests.support.model_server import Script

THREADS, LOOPS, TASKS = 4, 2, 4
TENANTS = 16  # The first one's budget is in SQLite.
SAMPLES = 20
PLENTY = 10**14
# A third of the conversations share, in teams, a budget that has room for one call's cap, and that they spend.
TEAM_SPAN, TEAM_WAIT = 36, 0.5


class App:
    def __init__(self, calls, seconds, urls, folder, on_sample):
        self.urls, self.folder, self.on_sample = urls, folder, on_sample
        self.outcomes = bytearray(calls)
        self.numbers, self.conversations = itertools.count(FIRST_NUMBER), itertools.count()
        self.deadline, self.over = time.monotonic() + seconds, False
        self.runs, self.surprises, self.memory = itertools.count(), Counter(), []
        self.noise, self.apis = Counter(), Counter()
        self.teams = array("i", [NO_TEAM]) * calls  # Of each call.

    def tenant(self, index):
        store = None if index else f"sqlite:///{self.folder}/budgets.db"
        return otel_tokens.budget(tokens=PLENTY, usd=10**8, name="tenant", key=index, store=store)

    def team(self, team):
        store = f"sqlite:///{self.folder}/budgets.db" if team % 2 else None
        return otel_tokens.budget(output_tokens=TEAM_OUTPUT, wait=TEAM_WAIT, name="team", key=team, store=store)

    @contextmanager
    def conversation(self, apis):
        index = next(self.conversations)
        team = NO_TEAM if index % 3 else index // TEAM_SPAN
        with ExitStack() as stack:
            stack.enter_context(self.tenant(index % TENANTS))
            for name in ("agent", "helper") if index % 5 == 0 else ("agent",):
                stack.enter_context(otel_tokens.run(name))
                next(self.runs)
            stack.enter_context(otel_tokens.budget(calls=3 if index % 11 == 0 else 100, name="task"))
            if team != NO_TEAM:
                stack.enter_context(self.team(team))
            yield apis[index % len(apis)], self.turns(index, team)

    def turns(self, index, team):
        history = []
        for turn in range(1 + index // 3 % 9):
            number = next(self.numbers)
            done = number - FIRST_NUMBER
            if done >= len(self.outcomes) or time.monotonic() > self.deadline:
                self.over = True
                return
            if (done + 1) % (len(self.outcomes) // SAMPLES) == 0:
                self.sample(done + 1)
            self.teams[done] = team
            history.append(
                ("user", f"Step {turn}, call {number}: " + "check the next line of the log. " * (index % 20))
            )
            yield history, number
            history.append(("assistant", Script.text))

    def sample(self, done):
        gc.collect()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        self.memory.append((done, peak, sys.getallocatedblocks()))
        self.on_sample(len(self.memory))

    @contextmanager
    def attempt(self, api, number):
        self.outcomes[number - FIRST_NUMBER] = MADE
        self.apis[api] += 1
        fate = fate_of(number)
        try:
            yield fate
        except otel_tokens.BudgetExceeded as error:
            if error.reason == "limit":
                self.outcomes[number - FIRST_NUMBER] = REFUSED
            elif error.reason != "cut_short" or self.teams[number - FIRST_NUMBER] == NO_TEAM:
                self.surprises[f"refused: {error.reason}"] += 1
        except Exception as error:
            if fate in WHOLE + ABANDONED:
                self.surprises[f"{api}, {fate}: {error!r}"[:200]] += 1

    def ignored(self, error, message="", finalized=None):
        """An exception in a finalizer or a forgotten task, which is ours if it passed through our code."""
        frames = traceback.extract_tb(error.__traceback__) if error else []
        places = [frame.filename for frame in frames]
        if code := getattr(finalized, "ag_code", None):
            places = [code.co_filename]  # The traceback has only the frame that the collector happened to interrupt.
        where = f"{error or message!r} in {'/'.join(places[-1].split('/')[-2:]) if places else 'a task'}"
        is_ours = any(place.startswith(otel_tokens.__path__[0]) for place in places)
        # Python's collector can finalize a generator that the loop's thread is closing, whoever wrote the generator.
        is_race = code and "already executing" in str(error)
        (self.surprises if is_ours and not is_race else self.noise)[where] += 1

    def work(self, clients):
        while not self.over:
            with self.conversation(clients.apis) as (api, turns):
                for history, number in turns:
                    with self.attempt(api, number) as fate:
                        _call(clients, api, history, number, fate)

    async def work_async(self, clients):
        while not self.over:
            with self.conversation(clients.apis) as (api, turns):
                for history, number in turns:
                    with self.attempt(api, number) as fate:
                        patience = random.uniform(0.001, 2 * IMPATIENT) if fate in CANCELLED else None
                        await asyncio.wait_for(_call_async(clients, api, history, number, fate), patience)

    async def loop(self):
        asyncio.get_running_loop().set_exception_handler(
            lambda _, context: self.ignored(context.get("exception"), context["message"])
        )
        async with AsyncClients(self.urls) as clients:
            await asyncio.gather(*(self.work_async(clients) for _ in range(TASKS)))
            for _ in range(3):  # A dropped asynchronous generator is closed by a task, and may hold a further one.
                gc.collect()
                await asyncio.sleep(0.05)

    def run(self):
        faults = Counter()
        guard.fault_listeners.append(lambda stage, error: faults.update([f"{stage}: {error!r}"]))
        sys.unraisablehook = lambda unraisable: self.ignored(unraisable.exc_value, finalized=unraisable.object)
        otel_tokens.instrument(save=f"{self.folder}/spans.jsonl")
        clients = Clients(self.urls)
        gc.freeze()  # The collections that we force need not go through every library again.
        jobs = [lambda: self.work(clients)] * THREADS + [lambda: asyncio.run(self.loop())] * LOOPS
        with otel_tokens.run("soak") as run, otel_tokens.budget(tokens=PLENTY) as budget:
            threads = [threading.Thread(target=contextvars.copy_context().run, args=[job]) for job in jobs]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            gc.collect()
            time.sleep(0.5)  # What the collector found is finished on a thread of its own.
        tenants = [self.tenant(index).balance() for index in range(TENANTS)]
        teams = {team: self.team(team).balance() for team in set(self.teams) - {NO_TEAM}}
        held = sum(balance.held.calls for balance in (*tenants, *teams.values(), budget.balance()))
        held += len(waiting.lines)
        otel_tokens.flush()
        return {
            "outcomes": self.outcomes,
            "apis": self.apis,
            "teams": self.teams,
            "teams' output": {team: balance.used.output_tokens for team, balance in teams.items()},
            "runs": next(self.runs) + 1,
            "totals": {
                "the outer run": (run.calls, run.usage.total_tokens),
                "the outer budget": (budget.used.calls, budget.used.tokens),
                "the tenants' budgets": (sum(t.used.calls for t in tenants), sum(t.used.tokens for t in tenants)),
            },
            "left open": held + len(MEMORY._holds) + len(finalizers.unfinished) + len(finalizers.pending),
            "faults": faults + self.surprises,
            "noise": self.noise,
            "memory": self.memory,
            "collections": +locks.collections,
            "reentries": locks.reentries.total(),
        }


def _call(clients, api, history, number, fate):
    result = clients.send(api, history, number, IMPATIENT if fate in CANCELLED else PATIENT)
    if fate in ABANDONED:
        next(result)
        if fate == "closed":
            result.close()
        elif fate == "cycle":
            cycle = [result]
            cycle.append(cycle)
            locks.garbage.append(True)
    elif fate not in UNSTREAMED:
        list(result)


async def _call_async(clients, api, history, number, fate):
    result = await clients.send(api, history, number)
    if fate in ABANDONED:
        await anext(result)
        if fate == "closed":
            if inspect.isawaitable(closing := result.aclose() if api == "gemini" else result.close()):
                await closing
        elif fate == "cycle":
            cycle = [result]
            cycle.append(cycle)
            locks.garbage.append(True)
    elif fate not in UNSTREAMED:
        async for _ in result:
            pass
