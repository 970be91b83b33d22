"""Assertions, and waiting for something to come true."""

import asyncio
import time
from collections.abc import Callable

# Seconds. It only ends a test that is stuck: nothing passes by being quick.
PATIENCE = 30


class Failed(Exception):
    """Something was not as expected."""


def ensure(holds: object, otherwise: object) -> None:
    if not holds:
        raise Failed(str(otherwise)[:2000])


def equal(actual: object, expected: object, case: object = "") -> None:
    if actual != expected:
        raise Failed(f"expected {expected!r:.600}, but got {actual!r:.600} {case!s:.300}")


async def until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        ensure(time.monotonic() < deadline, f"gave up waiting for {what}")
        await asyncio.sleep(0.01)
