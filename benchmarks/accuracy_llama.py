"""Checks us against a llama.cpp server, whose tokenizer and template we do not know.

    python benchmarks/accuracy_llama.py http://127.0.0.1:8080

counts  Our token counts against the server's, over chat, Responses and messages, plain and streamed.
sizes   A 10-turn tool loop. A part's true size is what the server's prompt loses when that part is emptied.

The server needs 8,192 tokens of context and a template that prints tools. The tool calls are scripted, because small
models make none; every prompt is really sent and billed. The exit status is 1 when a count or a target is missed.
"""

import argparse
import copy
import inspect
import json
import random
import shlex
import sys
import textwrap
import urllib.request
from collections import Counter
from pydoc_data.topics import topics

import anthropic
import openai

from otel_tokens.model import OVERHEAD, RESULTS, TOOL_RESULTS
from otel_tokens.testing import capture

MAX_RESULT_ERROR, MAX_SHARE_ERROR = 10, 5
SYSTEM = "You are an on-call engineer. Find the cause of the fault with the tools, and answer in the user's language."
TASK = "Customers in Istanbul and Shanghai say that checkout fails since this morning. What broke?"
TURKISH = (
    "Bu sabahtan beri ödeme sayfasında sürekli hata alıyorum. Kart bilgilerimi girdikten sonra ekran donuyor ve "
    "siparişim oluşturulmadığı hâlde hesabımdan para çekiliyor. Müşteri hizmetlerini üç kez aradım, ancak kimse "
    "sorunun nereden kaynaklandığını açıklayamadı. Ürünlerin hafta sonuna kadar elime ulaşması gerekiyordu, çünkü "
    "annemin doğum günü için almıştım. Lütfen ücreti iade edin ya da gönderinin ne zaman yola çıkacağını bildirin.",
    "Şirketimiz adına verdiğimiz toplu siparişin faturası yanlış adrese kesilmiş. Muhasebe bölümümüz ay sonundan önce "
    "düzeltilmiş belgeyi görmek istiyor. Ayrıca indirim kuponunu uyguladığımızda toplam tutar değişmiyor; farklı "
    "tarayıcılarla denedik, önbelleği temizledik, yine de sonuç alamadık. Konuyla ilgilenecek bir yetkiliyle "
    "görüşmek istiyoruz.",
)
CHINESE = (
    "今天早上开始，我在结账页面一直看到错误提示。输入银行卡信息以后，页面就没有反应了，订单没有生成，"
    "但是钱已经从账户里扣掉了。我给客服打了三次电话，没有人能说明原因。请尽快退款，或者告诉我什么时候可以发货。",
    "我们公司上周订购的一批办公用品到现在还没有送到，物流信息停留在仓库已经五天了。财务部门要求月底之前拿到发票，"
    "否则无法报销。另外，优惠券在手机上不能使用，换了电脑也是同样的结果。希望有负责人联系我们。",
)
TOOLS = {
    "search_docs": "Search the handbook and return the best passage.",
    "read_file": "Return a source file from the repository.",
    "query_orders": "Return the orders that match a filter, as JSON.",
    "read_logs": "Return the latest log lines of a service.",
    "get_ticket": "Return the text of a customer's support ticket.",
}


def results() -> list[tuple[str, str, str]]:
    """(kind, tool, text), with each kind twice."""
    rng = random.Random(0)

    def orders(number, indent):
        rows = [
            {"id": rng.randrange(10**6), "city": rng.choice(["Istanbul", "Shanghai"]), "status": "payment_failed"}
            | {"total": round(rng.uniform(5, 900), 2), "retried": rng.random() < 0.5}
            for _ in range(number)
        ]
        return json.dumps(rows, indent=indent)

    def logs(number):
        return "\n".join(
            f"2027-01-02T08:{line:02}:{rng.randrange(60):02}Z {rng.choice(['INFO', 'WARN', 'ERROR'])} checkout "
            f"POST /v2/pay request={rng.getrandbits(32):08x} status={rng.choice([200, 502])} {rng.randrange(900)}ms"
            for line in range(number)
        )

    return [
        ("prose", "search_docs", topics["exceptions"][:1500]),
        ("code", "read_file", inspect.getsource(textwrap.dedent)),
        ("JSON", "query_orders", orders(8, None)),
        ("logs", "read_logs", logs(8)),
        ("Turkish", "get_ticket", TURKISH[0]),
        ("Chinese", "get_ticket", CHINESE[0]),
        ("code", "read_file", inspect.getsource(shlex.shlex.get_token)),
        ("Turkish", "get_ticket", TURKISH[1]),
        ("logs", "read_logs", logs(5)),
        ("prose", "search_docs", topics["objects"][:1200]),
        ("Chinese", "get_ticket", CHINESE[1]),
        ("JSON", "query_orders", orders(5, 2)),
    ]


class Server:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none")
        self.anthropic = anthropic.Anthropic(base_url=self.url, api_key="none")
        self.model = self.openai.models.list().data[0].id

    def prompt_tokens(self, messages: list[dict], tools: list[dict]) -> int:
        prompt = self._post("apply-template", {"messages": messages, "tools": tools})["prompt"]
        return len(self._post("tokenize", {"content": prompt, "add_special": True})["tokens"])

    def _post(self, path: str, body: dict) -> dict:
        request = urllib.request.Request(
            f"{self.url}/{path}", json.dumps(body).encode(), {"content-type": "application/json"}
        )
        with urllib.request.urlopen(request) as response:
            return json.load(response)


def check_counts(server: Server) -> bool:
    messages = [{"role": "user", "content": TASK}]
    common = {"model": server.model, "extra_body": {"temperature": 0}}
    chat, responses = server.openai.chat.completions, server.openai.responses

    def of_chat(usage):
        return usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens_details.cached_tokens

    def of_responses(usage):
        return usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens

    def of_messages(usage):
        cached = usage.cache_read_input_tokens or 0
        return usage.input_tokens + cached, usage.output_tokens, cached

    def chat_stream(**options):
        return list(chat.create(messages=messages, max_tokens=12, stream=True, **options, **common))

    def unasked():
        """The app sees no usage here, so the server's counts come from the same call, made again with it."""
        assert not any(chunk.usage for chunk in chat_stream())
        return of_chat(chat_stream(stream_options={"include_usage": True})[-1].usage)

    def responses_stream():
        *_, last = responses.create(input=TASK, max_output_tokens=16, stream=True, **common)
        return of_responses(last.response.usage)

    def messages_stream():
        with server.anthropic.messages.stream(messages=messages, max_tokens=12, **common) as stream:
            return of_messages(stream.get_final_message().usage)

    ways = {
        "chat": lambda: of_chat(chat.create(messages=messages, max_tokens=12, **common).usage),
        "chat, streamed": lambda: of_chat(chat_stream(stream_options={"include_usage": True})[-1].usage),
        "chat, streamed, usage not asked for": unasked,
        "Responses": lambda: of_responses(responses.create(input=TASK, max_output_tokens=16, **common).usage),
        "Responses, streamed": responses_stream,
        "messages": lambda: of_messages(
            server.anthropic.messages.create(messages=messages, max_tokens=12, **common).usage
        ),
        "messages, streamed": messages_stream,
    }
    print(f"{'input, output, cached':38}{'server':16}ours")
    passed = True
    for name, way in ways.items():
        with capture() as captured:
            theirs = way()
        turn = captured.calls[0]
        ours = turn.usage.input_tokens, turn.usage.output_tokens, turn.usage.cache_read_tokens
        passed &= ours == theirs and turn.source == "reported" and sum(turn.categories.values()) == theirs[0]
        print(f"{name:38}{theirs!s:16}{ours!s:16}{turn.source}")
    return passed


def true_sizes(server: Server, messages: list[dict], tools: list[dict]) -> tuple[Counter, dict[str, int]]:
    """Tokens by category, and by the id of a tool result."""
    whole = server.prompt_tokens(messages, tools)
    categories, by_id = Counter(tool_definitions=whole - server.prompt_tokens(messages, [])), {}
    for index, message in enumerate(messages):
        emptied = copy.deepcopy(messages)
        emptied[index]["content"] = ""
        for call in emptied[index].get("tool_calls", ()):
            call["function"] = {"name": "f", "arguments": "{}"}
        size = whole - server.prompt_tokens(emptied, tools)
        categories[{"assistant": "tool_calls", "tool": TOOL_RESULTS}.get(message["role"], message["role"])] += size
        if message["role"] == "tool":
            by_id[message["tool_call_id"]] = size
    categories[OVERHEAD] = whole - categories.total()
    return categories, by_id


def check_sizes(server: Server, title: str, turns: list[list[tuple[str, str, str]]]) -> bool:
    query = {"type": "object", "properties": {"query": {"type": "string", "description": "What to look for."}}}
    tools = [
        {"type": "function", "function": {"name": name, "description": text, "parameters": query}}
        for name, text in TOOLS.items()
    ]
    messages, kinds = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": TASK}], {}
    with capture() as captured:
        for turn in [[], *turns]:
            calls, answers = [], []
            for kind, tool, text in turn:
                kinds[call_id := f"call_{len(kinds)}"] = kind
                function = {"name": tool, "arguments": json.dumps({"query": f"checkout failures, {kind}"})}
                calls.append({"id": call_id, "type": "function", "function": function})
                answers.append({"role": "tool", "tool_call_id": call_id, "content": text})
            if calls:
                messages += [{"role": "assistant", "content": "", "tool_calls": calls}, *answers]
            server.openai.chat.completions.create(model=server.model, messages=messages, tools=tools, max_tokens=1)
    categories, by_id = true_sizes(server, messages, tools)
    sized = {b.call_id: b.tokens for call in captured.calls for b in call.delta.added if b.category in RESULTS}
    ours, total = Counter(), categories.total()
    for category, tokens in captured.calls[-1].categories.items():
        ours[TOOL_RESULTS if category in RESULTS else category] += tokens

    print(f"\n{title}\n{'':18}  true  ours  error")
    errors = {call_id: 100 * (sized[call_id] - size) / size for call_id, size in by_id.items()}
    for call_id, error in errors.items():
        print(f"{kinds[call_id]:18}{by_id[call_id]:6}{sized[call_id]:6}{error:+6.1f}%")
    shares = {category: 100 * (ours[category] - categories[category]) / total for category in categories | ours}
    for category, error in shares.items():
        print(f"{category:18}{categories[category]:6}{ours[category]:6}{error:+6.1f} points")
    worst_result, worst_share = (max(map(abs, each.values())) for each in (errors, shares))
    print(f"worst result {worst_result:.1f}%, worst share {worst_share:.1f} points, of {total} tokens")
    return ours.total() == total and worst_result <= MAX_RESULT_ERROR and worst_share <= MAX_SHARE_ERROR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url")
    server, texts = Server(parser.parse_args().url), results()
    passed = check_counts(server)
    passed &= check_sizes(server, "Ten turns, one result each", [[each] for each in texts[:10]])
    # One bill cannot tell two results apart, so these only show how far the estimate alone gets.
    pairs = [texts[at : at + 2] for at in range(0, len(texts), 2)]
    check_sizes(
        server, "No target: two results a turn, after each kind came alone", [[t] for t in texts[:6]] + pairs[3:]
    )
    check_sizes(server, "No target: two results a turn from the start", pairs)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
