"""Libraries that call a model from native code, from another program or in a format of their own.

The other end is a server or a program of the test's own. The programs of Codex and Copilot are never started.
"""

import asyncio
import json
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE
from uuid import uuid4

import certifi
import pytest

import otel_tokens
from tests.compat.checks import check_counts, finish
from tests.support.model_server import Script
from tests.support.providers import ProviderServer

PATH = "/v1/chat/completions"
MESSAGES = [{"role": "user", "content": "Hello"}]
BODY = {"model": "gpt-4o", "messages": MESSAGES}
sync_and_async = pytest.mark.parametrize("is_async", [False, True])


@pytest.fixture(autouse=True)
def certificates(monkeypatch):
    """The native clients will not start without any, though they use none here."""
    monkeypatch.setenv("SSL_CERT_FILE", certifi.where())


def check_uncounted(captured, call, received, name):
    """The first call works, is reported and is warned of. The second is refused before it is sent."""
    events = []
    with otel_tokens.budget(calls=1, tokens=1000, warn_at=None, on_event=events.append):
        assert "forty-two" in str(finish(call()))
        with pytest.raises(otel_tokens.BudgetExceeded):
            finish(call())
    [span] = captured.named("uncounted call")
    assert name in span.attributes["otel_tokens.uncounted"]
    assert [event.reason for event in events] == ["uncounted", "limit"]
    assert len(received()) == 1 and not captured.calls


@contextmanager
def serving(server):
    with server:
        (thread := threading.Thread(target=server.serve_forever)).start()
        try:
            yield server.socket.getsockname()[1]
        finally:
            server.shutdown()
            thread.join()


SERVER = """
import sys
from tests.support.model_server import ModelServer, Script
with ModelServer() as server, open(sys.argv[1], "w") as log:
    server.respond = lambda body: print("call", file=log, flush=True) or Script()
    print(server.url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def server_apart(tmp_path):
    """BAML keeps the GIL while it waits for a stream."""
    command = [sys.executable, "-c", SERVER, log := tmp_path / "log"]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdin=PIPE, stdout=PIPE, text=True) as process:
        yield process.stdout.readline().strip(), lambda: log.read_text().split()


@sync_and_async
@pytest.mark.parametrize("is_stream", [False, True])
def test_baml(server_apart, captured, is_async, is_stream):
    import baml_py

    url, received = server_apart
    source = f"""
        client<llm> Own {{
            provider openai-generic
            options {{
                model "gpt-4o"
                base_url "{url}/v1"
            }}
        }}
        function Ask() -> string {{
            client Own
            prompt #"Hello"#
        }}
    """
    runtime = baml_py.BamlRuntime.from_files("src", {"src/ask.baml": source}, {})
    context = runtime.create_context_manager()
    rest = context, None, None, [], {"BAML_LOG": "off"}, {}

    def call():
        if is_stream:
            return runtime.stream_function_sync("Ask", {}, None, *rest).done(context)
        return runtime.call_function_sync("Ask", {}, *rest)

    async def call_async():
        if is_stream:
            return await runtime.stream_function("Ask", {}, None, *rest).done(context)
        return await runtime.call_function("Ask", {}, *rest)

    check_uncounted(captured, call_async if is_async else call, received, "BAML")


@sync_and_async
def test_tensorzero(server, captured, is_async):
    import tensorzero

    ids = {"inference_id": str(uuid4()), "episode_id": str(uuid4()), "variant_name": "main"}
    content, usage = [{"type": "text", "text": "forty-two"}], {"input_tokens": 1, "output_tokens": 1}
    server.respond = lambda body: Script(body={**ids, "content": content, "usage": usage})
    options = {"model_name": "openai::gpt-4o", "input": {"messages": MESSAGES}}

    def call():
        return tensorzero.TensorZeroGateway.build_http(gateway_url=server.url).inference(**options)

    async def call_async():
        gateway = await tensorzero.AsyncTensorZeroGateway.build_http(gateway_url=server.url)
        reply = gateway.inference(**options)
        assert asyncio.isfuture(reply)
        return await reply

    def received():
        return [each for each in server.received if each.path == "/inference"]

    check_uncounted(captured, call_async if is_async else call, received, "TensorZero")


def by_pyreqwest(way, url, body=BODY):
    from pyreqwest.client import ClientBuilder, SyncClientBuilder
    from pyreqwest.simple import request, sync_request

    def streamed():
        with SyncClientBuilder().build().post(url).body_json(body).build_streamed() as response:
            return response.text()

    async def streamed_async():
        async with ClientBuilder().build().post(url).body_json(body).build_streamed() as response:
            return await response.text()

    async def text_of(sendable):
        return await (await sendable.send()).text()

    return {
        "plain": lambda: SyncClientBuilder().build().post(url).body_json(body).build().send().text(),
        "async": lambda: text_of(ClientBuilder().build().post(url).body_json(body).build()),
        "streamed": streamed,
        "streamed async": streamed_async,
        "one-off": lambda: sync_request.pyreqwest_post(url).body_json(body).send().text(),
        "one-off async": lambda: text_of(request.pyreqwest_post(url).body_json(body)),
    }[way]


every_way = pytest.mark.parametrize("way", ["plain", "async", "streamed", "streamed async", "one-off", "one-off async"])


@every_way
def test_pyreqwest(server, captured, way):
    check_uncounted(captured, by_pyreqwest(way, server.url + PATH), lambda: server.received, "completions requests")


@every_way
def test_pyreqwest_is_not_charged_for_a_rejection_or_the_apps_own_api(server, captured, way):
    server.script(status=429)
    server.script(body=b"ok")
    with otel_tokens.budget(calls=1) as budget:
        assert "error" in finish(by_pyreqwest(way, server.url + PATH)())
        assert finish(by_pyreqwest(way, server.url + "/v1/messages", {"to": "me"})()) == "ok"
    assert (budget.used.calls, captured.spans) == (0, [])


@sync_and_async
def test_pyreqwest_beneath_httpx_is_counted_once(server, captured, is_async):
    import httpx
    from pyreqwest.compatibility.httpx import HttpxTransport, SyncHttpxTransport

    client = httpx.AsyncClient(transport=HttpxTransport()) if is_async else httpx.Client(transport=SyncHttpxTransport())
    check_counts(server, captured, lambda: client.post(server.url + PATH, json=BODY))
    assert not captured.named("uncounted call")


@pytest.mark.parametrize("is_agent", [False, True])
def test_oci(server, captured, is_agent):
    from cryptography.hazmat.primitives.asymmetric import rsa
    from oci import auth, generative_ai_agent_runtime, generative_ai_inference

    signer = auth.signers.SecurityTokenSigner("test", rsa.generate_private_key(65537, 2048))
    options = {"config": {}, "signer": signer, "service_endpoint": server.url}
    server.script(body={"modelId": "forty-two", "message": {"role": "AGENT", "content": {"text": "forty-two"}}})

    def call():
        if is_agent:
            client = generative_ai_agent_runtime.GenerativeAiAgentRuntimeClient(**options)
            return client.chat("agent", generative_ai_agent_runtime.models.ChatDetails(user_message="Hello")).data
        client = generative_ai_inference.GenerativeAiInferenceClient(**options)
        return client.chat(generative_ai_inference.models.ChatDetails(compartment_id="test")).data

    check_uncounted(captured, call, lambda: server.received, "OCI")


def by_smithy(server, is_stream, transport=None):
    pytest.importorskip("aws_sdk_bedrock_runtime", reason="it needs Python 3.12")
    from aws_sdk_bedrock_runtime import client, config, models

    async def call():
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        own = {"transport": transport()} if transport else {}
        settings = await config.AsyncBedrockRuntimeConfig.resolve(
            endpoint_uri=server.url, region="us-east-1", **keys, **own
        )
        ask = {
            "model_id": "anthropic.claude-sonnet-4-5-20250929-v1:0",
            "messages": [models.Message(role="user", content=[models.ContentBlockText(value="Hello")])],
        }
        async with client.AsyncBedrockRuntimeClient(settings) as bedrock:
            if not is_stream:
                return await bedrock.converse(models.ConverseInput(**ask))
            reply = await bedrock.converse_stream(models.ConverseStreamInput(**ask))
            return [event async for event in reply.output_stream]

    return call


@pytest.fixture
def bedrock(monkeypatch):
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, "/dev/null")
    with ProviderServer() as running:
        yield running


@pytest.mark.parametrize("is_stream", [False, True])
def test_aws_sdk_bedrock_runtime_is_counted(bedrock, captured, is_stream):
    check_counts(bedrock, captured, call := by_smithy(bedrock, is_stream))
    with otel_tokens.budget(tokens=1), pytest.raises(otel_tokens.BudgetExceeded):
        finish(call())
    assert len(bedrock.received) == 1


@pytest.mark.parametrize("is_stream", [False, True])
def test_aws_sdk_bedrock_runtime_on_its_native_transport(bedrock, captured, is_stream):
    transport = pytest.importorskip("smithy_http.aio.crt").AWSCRTHTTPClient
    check_uncounted(captured, by_smithy(bedrock, is_stream, transport), lambda: bedrock.received, "converse")


@pytest.fixture
def lm_studio():
    from websockets.sync.server import serve

    info = {"type": "llm", "format": "gguf", "sizeBytes": 1, "maxContextLength": 9, "vision": False}
    info |= dict.fromkeys(("modelKey", "displayName", "path"), "local") | {"trainedForToolUse": False}
    fragment = {"content": "forty-two", "tokensCount": 1, "containsDrafted": False, "reasoningType": "none"}
    success = {"type": "success", "stats": {"stopReason": "eosFound"}, "modelInfo": info}
    success |= {"loadModelConfig": {"fields": []}, "predictionConfig": {"fields": []}}
    received = []

    def talk(socket):
        socket.recv()
        socket.send(json.dumps({"success": True}))
        for request in map(json.loads, socket):
            received.append(request)
            if request["type"] == "rpcCall":
                result = {"embedding": ["forty-two"]}
                socket.send(json.dumps({"type": "rpcResult", "callId": request["callId"], "result": result}))
                continue
            for message in ({"type": "fragment", "fragment": fragment}, success):
                socket.send(json.dumps({"type": "channelSend", "channelId": request["channelId"], "message": message}))

    def greet(connection, request):
        return connection.respond(200, '{"lmstudio": true}') if "greeting" in request.path else None

    with serving(serve(talk, "127.0.0.1", 0, process_request=greet)) as port:
        yield f"127.0.0.1:{port}", received


def by_lm_studio(host, is_async=False, is_embedding=False):
    import lmstudio

    def ask(client):
        if is_embedding:
            return lmstudio.AsyncEmbeddingModel if is_async else lmstudio.EmbeddingModel, client.embedding, "embed"
        return lmstudio.AsyncLLM if is_async else lmstudio.LLM, client.llm, "respond"

    def call():
        with lmstudio.Client(host) as client:
            kind, session, method = ask(client)
            return getattr(kind("local", session), method)("Hello")

    async def call_async():
        async with lmstudio.AsyncClient(host) as client:
            kind, session, method = ask(client)
            return await getattr(kind("local", session), method)("Hello")

    return call_async if is_async else call


@sync_and_async
@pytest.mark.parametrize("is_embedding", [False, True])
def test_lm_studio(lm_studio, captured, is_async, is_embedding):
    host, received = lm_studio
    check_uncounted(captured, by_lm_studio(host, is_async, is_embedding), lambda: received, "LM Studio")


def test_lm_studio_runs_when_the_dollars_are_spent(lm_studio, captured):
    events = []
    with otel_tokens.budget(usd=0, on_event=events.append):
        assert "forty-two" in str(by_lm_studio(lm_studio[0])())
    assert not events


CODEX = """
import json, sys
for line in sys.stdin:
    with open(sys.argv[1], "a") as log:
        log.write(line)
    if "id" in (request := json.loads(line)):
        result = {"turn": {"id": "forty-two", "items": [], "status": "inProgress"}}
        print(json.dumps({"id": request["id"], "result": result}), flush=True)
"""


@sync_and_async
def test_codex(tmp_path, captured, is_async):
    from openai_codex import async_client, client

    log = tmp_path / "log"
    config = client.CodexConfig(launch_args_override=(sys.executable, "-c", CODEX, str(log)))

    def call():
        with client.CodexClient(config) as codex:
            codex.turn_interrupt("thread", "turn")  # A spent budget lets this through.
            return codex.turn_start("thread", "Hello")

    async def call_async():
        async with async_client.AsyncCodexClient(config) as codex:
            await codex.turn_interrupt("thread", "turn")
            return await codex.turn_start("thread", "Hello")

    check_uncounted(
        captured, call_async if is_async else call, lambda: log.read_text().split("turn/start")[1:], "Codex"
    )
    assert log.read_text().count("turn/interrupt") == 2


def test_copilot(captured):
    import copilot

    received = []

    class Runtime(socketserver.StreamRequestHandler):
        def handle(self):
            while header := self.rfile.readline():
                self.rfile.readline()
                request = json.loads(self.rfile.read(int(header.partition(b":")[2])))
                received.extend([request] if request["method"] == "session.send" else [])
                result = {"ok": True, "success": True, "protocolVersion": 3, "version": "1", "messageId": "forty-two"}
                data = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": request["params"] | result})
                self.wfile.write(f"Content-Length: {len(data)}\r\n\r\n{data}".encode())

    async def call():
        connection = copilot.RuntimeConnection.for_uri(f"127.0.0.1:{port}")
        async with copilot.CopilotClient(connection=connection) as client:
            session = await client.create_session(on_permission_request=copilot.PermissionHandler.approve_all)
            return await session.send("Hello")

    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Runtime)) as port:
        check_uncounted(captured, call, lambda: received, "Copilot")
