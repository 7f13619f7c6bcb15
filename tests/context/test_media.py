import base64
import io
import struct
import wave

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_tokens.estimation.media_headers import Encoded, audio_seconds, image_size, pdf_pages
from otel_tokens.estimation.sizing import Sizer
from otel_tokens.model import MEDIA, Media, Part

PADDING = bytes(64)
MP3_FRAME = b"\xff\xfb\x50\xc4"  # 64 kbit/s, 44.1 kHz.


def encoded(data):
    return base64.b64encode(data).decode()


def png(width, height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + PADDING


def jpeg(width, height):
    """With a thumbnail's own frame inside its metadata, as cameras write it."""
    metadata = (b"Exif\0\0\xff\xc0\0\x11\x08" + struct.pack(">HH", 120, 160)).ljust(60_001, b"\0")
    frame = b"\xff\xc2\0\x11\x08" + struct.pack(">HH", height, width)
    return b"\xff\xd8\xff\xe1" + struct.pack(">H", len(metadata) + 2) + metadata + frame + PADDING


def webp(kind, header):
    return b"RIFF\0\0\0\0WEBP" + kind + b"\0\0\0\0" + header + PADDING


def wav(seconds):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 22_050, 0, "NONE", ""))
        writer.writeframes(bytes(44_100 * seconds))
    return file.getvalue()


def size(model, kind, data, quality=""):
    source = data if isinstance(data, str) else encoded(data)
    return Sizer(model).part(Part(MEDIA, detail=Media(kind, source, quality)))


@pytest.mark.parametrize(
    "data",
    [
        png(640, 481),
        jpeg(640, 481),
        b"GIF89a" + struct.pack("<HH", 640, 481) + PADDING,
        webp(b"VP8 ", b"\0\0\0\x9d\x01\x2a" + struct.pack("<HH", 640, 481)),
        webp(b"VP8L", b"\x2f" + struct.pack("<I", 639 | 480 << 14)),
        webp(b"VP8X", bytes(4) + (639).to_bytes(3, "little") + (480).to_bytes(3, "little")),
    ],
    ids=["png", "jpeg", "gif", "lossy webp", "lossless webp", "extended webp"],
)
def test_dimensions_come_from_the_header(data):
    sources = [encoded(data), f"data:image/x;base64,{encoded(data)}", base64.urlsafe_b64encode(data).decode()]
    assert [image_size(Encoded(source)) for source in sources] == [(640, 481)] * 3


@pytest.mark.parametrize(
    ("model", "width", "height", "quality", "tokens"),
    [
        ("gpt-4o", 1024, 1024, "high", 765),
        ("gpt-4o", 2048, 4096, "", 1105),
        ("gpt-4o", 4096, 8192, "low", 85),
        ("gpt-4o-mini", 1, 1, "", 8500),
        ("gpt-4.1-nano", 540, 360, "", 502),
        ("claude-haiku-4-5", 540, 360, "", 260),
        ("claude-haiku-4-5", 8000, 8000, "", 1568),
        ("claude-opus-4-7", 8000, 8000, "", 4784),
        ("gemini-2.0-flash", 540, 360, "", 1806),
        ("gemini-2.5-flash", 540, 360, "", 258),
        ("gemini-3-flash", 540, 360, "low", 280),
    ],
)
def test_an_image_costs_what_its_provider_says(model, width, height, quality, tokens):
    assert size(model, "image", png(width, height), quality) == pytest.approx(tokens, abs=1)


def test_an_images_bytes_do_not_count():
    assert size("gpt-4o", "image", png(100, 100) + bytes(3_000_000)) == 255


@pytest.mark.parametrize("kind", ["image", "audio", "video", "document"])
def test_links_and_file_ids_get_one_usual_size(kind):
    sources = ["https://example.com/" + "a" * 500, "file-" + "A" * 40, "file_011" + "B" * 40, "gs://bucket/a", ""]
    (tokens,) = {size("gemini-2.5-pro", kind, source) for source in sources}
    assert 100 < tokens < 10_000


@pytest.mark.parametrize(
    "data",
    [
        wav(4),
        MP3_FRAME.ljust(32_000, b"\0"),
        b"ID3\x04\0\0\0\x01\0\0" + bytes(1 << 14) + MP3_FRAME.ljust(32_000, b"\0"),
        (MP3_FRAME + bytes(17) + b"Xing\0\0\0\x0f" + struct.pack(">I", 153)).ljust(90_000, b"\0"),
    ],
    ids=["wav", "mp3", "mp3 with cover art", "mp3 with a varying bit rate"],
)
def test_audio_goes_by_its_length(data):
    assert audio_seconds(Encoded(encoded(data))) == pytest.approx(4, rel=0.01)
    assert size("gemini-2.5-flash", "audio", data) == pytest.approx(4 * 32, rel=0.01)


@pytest.mark.parametrize(
    ("start", "end", "pages"),
    [
        (b"<< /Type /Outlines /Count 90 >> << /Type /Pages /Kids [3 0 R] /Count 12 >>", b"", 12),
        (b"", b"<</Count 4/Parent 1 0 R/Type/Pages>> <</Count 12/Kids[2 0 R]/Type/Pages>>", 12),
        (b"<< /Linearized 1 /L 1000000 /N 12 >>", b"", 12),
        (b"", b"", 20),
    ],
)
def test_documents_go_by_their_pages(start, end, pages):
    data = b"%PDF-1.7\n" + start + bytes(1_000_000) + end
    assert pdf_pages(Encoded(encoded(data))) == pages
    assert size("gemini-2.5-flash", "document", data) == 258 * pages


def test_a_text_file_is_sized_as_its_text():
    text = "Orders that were paid twice are refunded on the next working day. " * 300
    assert size("gpt-4o", "document", text.encode()) == pytest.approx(Sizer("gpt-4o").text(text), rel=0.05)


@given(
    st.sampled_from([png(1, 2**32 - 1), b"\x89PNG", b"\xff\xd8", b"ID3", MP3_FRAME[:2], b"%PDF", wav(0)[:16], b""]),
    st.binary(max_size=80),
    st.text(max_size=8),
    st.sampled_from(["image", "audio", "video", "document"]),
    st.sampled_from(["gpt-4o", "gpt-5.5", "claude-opus-5", "gemini-2.0-flash"]),
)
def test_a_broken_file_has_a_size(magic, rest, garbage, kind, model):
    assert 0 <= size(model, kind, encoded(magic + rest) + garbage) < 10**8
