"""Tells an attempt that was probably billed, though no reply came, from one that never reached the provider."""

# The request went out and no answer came back, so the provider may well have billed it.
_LOST_REPLIES = {
    *("ReadTimeout", "ReadError", "RemoteProtocolError", "DecodingError"),  # httpx
    *("TimeoutError", "SocketTimeoutError", "ServerDisconnectedError", "ClientPayloadError"),  # aiohttp
    *("ChunkedEncodingError", "ContentDecodingError"),  # requests
    *("ReadTimeoutError", "AioReadTimeoutError", "ConnectionClosedError", "ProtocolError"),  # botocore and urllib3
    *("RemoteDisconnected", "ConnectionResetError"),  # urllib
}


def may_be_billed(error: BaseException) -> bool:
    if not isinstance(error, Exception):
        return True  # Cancelled or interrupted in flight.
    return type(error).__name__ in _LOST_REPLIES or type(error.__cause__).__name__ in _LOST_REPLIES
