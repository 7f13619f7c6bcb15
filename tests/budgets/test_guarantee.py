"""Random mixes of concurrency, reply length, failure and cancellation, judged by what the server billed."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import openai
import pytest

from otel_tokens import BudgetExceeded
from tests.budgets.support import chat, holds_nothing
from tests.support.model_server import Script

INPUT = 27
UNIT_PRICES = {"tokens": (1, 1), "usd": (1e-6, 1e-5)}  # Of an input and an output token.


@dataclass
class Job:
    number: int
    length: int
    max_tokens: int | None
    stream: bool
    threaded: bool
    fate: str  # answered, rejected, dropped or cancelled
    refusal: BudgetExceeded | None = None

    def __post_init__(self):
        self.arrived, self.release = threading.Event(), threading.Event()
        self.options = {"user": str(self.number), "stream": self.stream}
        self.options |= {"max_tokens": self.max_tokens} if self.max_tokens else {}

    def script(self):
        self.arrived.set()
        return Script(
            input=INPUT,
            output=self.length,
            status=500 if self.fate == "rejected" else 200,
            drop_after=2 if self.fate == "dropped" else None,
            hold=self.release if self.fate == "cancelled" else None,
        )


def random_job(number, chance, share_of_long):
    fate = chance.choices(["answered", "rejected", "dropped", "cancelled"], [12, 1, 1, 1])[0]
    return Job(
        number=number,
        length=chance.randint(1000, 6000) if chance.random() < share_of_long else chance.randint(5, 60),
        max_tokens=chance.choice([None, None, 200, 8000]),
        stream=fate == "dropped" or chance.random() < 0.3,
        threaded=fate != "cancelled" and chance.random() < 0.3,
        fate=fate,
    )


async def carry_out(job, client, async_client, pool):
    async def call():
        reply = await chat(async_client, 20, **job.options)
        if job.stream:
            async for _ in reply:
                pass

    try:
        if job.threaded:
            await asyncio.wrap_future(pool.submit(lambda: list(chat(client, 20, **job.options))))
        else:
            task = asyncio.create_task(call())
            while job.fate == "cancelled" and not task.done():
                if job.arrived.is_set():
                    task.cancel()
                await asyncio.sleep(0.005)
            await task
    except BudgetExceeded as refusal:
        job.refusal = refusal
    except (Exception, asyncio.CancelledError) as error:
        assert job.fate != "answered" and (job.fate != "rejected" or isinstance(error, openai.APIStatusError))
    finally:
        job.release.set()


@pytest.mark.parametrize("seed", range(4))
def test_the_bill_keeps_the_limit_and_nothing_that_fits_is_refused(budget, store, client, server, seed):
    chance = random.Random(f"{seed} {store[:5]}")
    unit, room = ("tokens", "usd")[seed % 2], chance.choice([3_000, 12_000, 40_000])
    for_input, for_output = UNIT_PRICES[unit]
    limit = round(room * for_output, 6)
    jobs = [random_job(number, chance, [0.05, 0.4][seed // 2 % 2]) for number in range(chance.randint(15, 35))]
    server.respond = lambda body: jobs[int(body["user"])].script()

    async def scenario():
        async with server.async_openai() as async_client, asyncio.timeout(50):  # Less than `wait`: nothing hangs.
            await asyncio.gather(*(carry_out(job, client, async_client, pool) for job in jobs))

    with budget(**{unit: limit}) as limited, ThreadPoolExecutor(len(jobs)) as pool:
        asyncio.run(scenario())
    used = getattr(limited.used, unit)
    assert holds_nothing(limited)

    bills = [(jobs[int(each.body["user"])], each.bill) for each in server.received if each.bill]
    # What a reply that never came was billed can only be estimated, so the guarantee counts its input.
    billed = sum(bill.input * for_input + bill.output * for_output * (job.fate == "answered") for job, bill in bills)
    assert billed <= used + 1e-9 <= limit * 1.001

    for job in jobs:
        wanted = min(job.length, job.max_tokens or job.length)
        written = max((bill.output for owner, bill in bills if owner is job), default=0)
        if job.refusal and job.refusal.reason == "limit":
            assert used + job.refusal.needed > limit - 1e-9, job
        elif job.refusal:  # Cut short, at all that was left, or nine tenths of it for a stream.
            room_then = written / (0.9 if job.stream else 1)
            assert written < wanted and limit - used <= (room_then - written + 10) * for_output + 1e-9, job
        elif job.fate == "answered":
            assert written == wanted, job
