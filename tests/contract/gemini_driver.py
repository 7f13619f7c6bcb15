"""How an app calls Gemini."""

from google.genai.types import GenerateContentConfig

from otel_tokens import Usage
from tests.contract.drivers import PROMPT, Driver, resolved
from tests.support.gemini import GeminiServer

RAW = {"should_return_http_response": True}
HAS_RAW = RAW.keys() <= GenerateContentConfig.model_fields.keys()


class Gemini(Driver):
    name, provider, operation, model = "gemini", "gcp.gemini", "generate_content", "gemini-2.5-flash"
    plain_modes = ("plain", "chat", "raw") if HAS_RAW else ("plain", "chat")
    stream_modes = ("stream", "chat_stream")
    server_class = GeminiServer
    reports_input_first = True

    async def open(self, server, mode, is_async, stack):
        client = server.gemini(vertexai=self.provider == "gcp.vertex_ai")
        stack.callback(lambda: client)  # Dropping a client closes its connections.
        if hasattr(client.aio, "aclose"):  # The oldest supported release has none.
            stack.push_async_callback(client.aio.aclose)
        return await resolved(self.call(client.aio if is_async else client, mode))

    def call(self, client, mode):
        if mode.startswith("chat"):
            chat = client.chats.create(model=self.model)
            return (chat.send_message if mode == "chat" else chat.send_message_stream)(PROMPT)
        method = client.models.generate_content_stream if mode == "stream" else client.models.generate_content
        return method(model=self.model, contents=PROMPT, config=RAW if mode == "raw" else None)


class Vertex(Gemini):
    name, provider = "vertex", "gcp.vertex_ai"
    plain_modes, stream_modes = ("plain",), ("stream",)


class GeminiEmbeddings(Gemini):
    name, operation, model = "gemini_embeddings", "embeddings", "gemini-embedding-001"
    plain_modes, stream_modes = ("plain",), ()
    usage = Usage(1200)

    def call(self, client, mode):
        return client.models.embed_content(model=self.model, contents=PROMPT)


DRIVERS = [Gemini(), Vertex(), GeminiEmbeddings()]
