"""CPU time of the estimator alone: `python benchmarks/sizing_speed.py`."""

import base64
import inspect
import struct
import time
import timeit

from otel_tokens.estimation.sizing import Sizer
from otel_tokens.formats import openai_chat
from otel_tokens.model import MEDIA, TOOL_RESULTS, Media, Part


def main() -> None:
    sizer, code = Sizer("gpt-4o"), inspect.getsource(inspect)
    fields = {name: {"type": "string", "description": f"The {name} to use."} for name in ("path", "query", "mode")}
    function = {"name": "search", "description": "Search the files.", "parameters": {"properties": fields}}
    request = openai_chat.read_request({"tools": [{"type": "function", "function": function}]})
    png = base64.b64encode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 4000, 3000) + bytes(20_000_000))
    parts = {
        "short message": Part(TOOL_RESULTS, "What is the weather like in Istanbul today?"),
        "2 KB of code": Part(TOOL_RESULTS, code[20_000:22_000]),
        "2 KB of Chinese": Part(TOOL_RESULTS, "今天天气很好" * 111),
        "40 KB of code": Part(TOOL_RESULTS, code[:40_000]),
        "4 MB of code": Part(TOOL_RESULTS, (code * 50)[:4_000_000]),
        "tool with 3 parameters": openai_chat.tool_parts(request.tools[0])[0],
        "20 MB image": Part(MEDIA, detail=Media("image", png.decode())),
    }
    cases = {name: lambda part=part: sizer.part(part) for name, part in parts.items()}
    cases["request constants"] = lambda: sizer.request_parts(request)
    for name, case in cases.items():
        seconds = min(timeit.repeat(case, number=500, repeat=9, timer=time.process_time)) / 500
        print(f"{name:24}{seconds * 1e6:7.1f} µs")


if __name__ == "__main__":
    main()
