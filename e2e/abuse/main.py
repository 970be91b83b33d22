"""Runs each test in a rig of its own, and prints a line for it."""

import asyncio
import inspect
import resource
import sys
import tempfile
import time
import traceback
from collections.abc import Awaitable, Callable
from pathlib import Path

import audit_log
import hazards
import overload
import scanning
from checks import PATIENCE
from rig import Rig

Test = Callable[[Rig], Awaitable[None]]

TESTS: dict[str, Test] = {
    f"{module.__name__}: {name.removeprefix('test_')}": test
    for module in (hazards, scanning, audit_log, overload)
    for name, test in vars(module).items()
    if name.startswith("test_") and inspect.iscoroutinefunction(test)
}


async def attempt(test: Test, binary: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="toolgate-abuse-") as folder:
        async with Rig(binary, Path(folder)) as rig, asyncio.timeout(2 * PATIENCE):
            await test(rig)


def main(folder: str, *names: str) -> int:
    if unknown := [name for name in names if not any(name in title for title in TESTS)]:
        sys.exit(f"no test is called {', '.join(unknown)}")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    failures = 0
    for title, test in TESTS.items():
        if names and not any(name in title for name in names):
            continue
        print(title, "... ", end="", flush=True)
        start = time.monotonic()
        try:
            asyncio.run(attempt(test, Path(folder).resolve() / "toolgate"))
        except Exception:  # noqa: BLE001 - one test's failure must not hide the others'
            failures += 1
            print("FAILED", flush=True)
            traceback.print_exc(limit=-4)
        else:
            print(f"ok ({time.monotonic() - start:.1f} s)", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
