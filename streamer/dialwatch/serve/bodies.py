"""Reading a request's body within a size and a time, whatever length it claims."""

import asyncio
from collections.abc import Callable

from starlette.requests import ClientDisconnect, Request


async def read_body(
    request: Request, most_bytes: int, seconds: float, refusal: Callable[[int, str], Exception]
) -> bytes:
    """Raises what `refusal` makes of a status, 413 or 408, and a sentence."""
    too_large = refusal(413, f"A body may be {most_bytes:,} bytes at most.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(seconds):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most_bytes:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise refusal(408, f"The body did not come whole within {seconds} s.") from None
    return bytes(body)
