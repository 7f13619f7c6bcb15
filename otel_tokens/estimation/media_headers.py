"""Reads dimensions, lengths and page counts out of base64, decoding only the few bytes that hold them."""

import re
import struct
from base64 import urlsafe_b64decode

_MAX_SEGMENTS = 64
_PDF_EDGE = 49_152
_BYTES_PER_PAGE = 50_000
_USUAL_BYTES_PER_SECOND = 16_000
_PAGE_TREE = re.compile(rb"/Type\s*/Pages\b")
_PAGE_COUNT = re.compile(rb"/Count\s+(\d{1,5})")
_LINEARIZED = re.compile(rb"/Linearized\b[^>]{0,200}?/N\s+(\d{1,5})")
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MP3_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),  # MPEG 1
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_MP3_FRAMES = re.compile(rb"(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f](\0...)", re.DOTALL)
_MP3_FRAME_SECONDS = (1152 / 44_100, 1152 / 48_000, 1152 / 32_000, 0.0)
_BASE64 = re.compile(r"(?:data:[^,]{0,200},)?(?=[A-Za-z0-9+/_-]{32})(?!file[-_])")


class Encoded:
    """The file inside base64 or a data URL. For a link or a file id, its size is 0."""

    def __init__(self, source: str) -> None:
        found = _BASE64.match(source)
        self._source = source
        self._start = found.end() if found else len(source)
        self.size = (len(source) - self._start) * 3 // 4

    def read(self, offset: int, length: int) -> bytes:
        start = self._start + offset // 3 * 4
        piece = self._source[start : start + (length // 3 + 2) * 4]
        try:
            return urlsafe_b64decode(piece + "==")[offset % 3 :][:length]
        except ValueError:
            return b""


def image_size(file: Encoded) -> tuple[int, int] | None:
    head = file.read(0, 30).ljust(30, b"\0")
    width = height = 0
    if head.startswith(b"\x89PNG"):
        width, height = struct.unpack_from(">II", head, 16)
    elif head.startswith(b"GIF8"):
        width, height = struct.unpack_from("<HH", head, 6)
    elif head.startswith(b"\xff\xd8"):
        width, height = _jpeg_size(file)
    elif head[8:16] == b"WEBPVP8 ":
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", head, 26))
    elif head[8:16] == b"WEBPVP8L":
        bits = int.from_bytes(head[21:25], "little")
        width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    elif head[8:16] == b"WEBPVP8X":
        width, height = int.from_bytes(head[24:27], "little") + 1, int.from_bytes(head[27:30], "little") + 1
    return (width, height) if width and height else None


def _jpeg_size(file: Encoded) -> tuple[int, int]:
    offset = 2
    for _ in range(_MAX_SEGMENTS):
        segment = file.read(offset, 9)
        if len(segment) < 9 or segment[0] != 0xFF:
            break
        marker, length, _, height, width = struct.unpack_from(">BHBHH", segment, 1)
        if marker in _JPEG_FRAMES:
            return width, height
        offset += 2 + length
    return 0, 0


def audio_seconds(file: Encoded) -> float:
    head, start = file.read(0, 32).ljust(32, b"\0"), 0
    if head[8:16] == b"WAVEfmt ":
        return file.size / (int.from_bytes(head[28:32], "little") or _USUAL_BYTES_PER_SECOND)
    if head.startswith(b"ID3"):
        start = min(file.size, 10 + sum(byte << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=True)))
        head = file.read(start, 4).ljust(4, b"\0")
    if head[0] != 0xFF or head[1] & 0xE6 != 0xE2:  # Not MP3.
        return file.size / _USUAL_BYTES_PER_SECOND
    first_version = bool(head[1] & 0x08)
    if frames := _MP3_FRAMES.search(file.read(start, 48)):  # Where the bit rate varies, the first frame counts them.
        return int.from_bytes(frames[1]) * _MP3_FRAME_SECONDS[head[2] >> 2 & 3]
    return (file.size - start) / (_MP3_KILOBITS[first_version][head[2] >> 4] * 125 or _USUAL_BYTES_PER_SECOND)


def pdf_pages(file: Encoded) -> int:
    """Writers put the page tree near one end. Where it is compressed, the file's size has to do."""
    edges = file.read(0, _PDF_EDGE) + (file.read(max(_PDF_EDGE, file.size - _PDF_EDGE), _PDF_EDGE))
    if linearized := _LINEARIZED.search(edges, 0, 2048):
        return int(linearized[1]) or 1
    trees = filter(_PAGE_TREE.search, edges.split(b">"))
    counts = [int(count) for tree in trees for count in _PAGE_COUNT.findall(tree)]
    return max(counts, default=round(file.size / _BYTES_PER_PAGE)) or 1
