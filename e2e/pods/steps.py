"""Running commands, and tests that are a sequence of steps."""

import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "charts/toolgate"
# Seconds. It only ends a test that is stuck: nothing passes by being quick.
PATIENCE = 180


class Failed(Exception):
    """A command failed, or something was not as expected."""


class NotRun(Exception):
    """A step cannot be run on this cluster."""


def run(*command: str | Path, stdin: str = "", cwd: Path = ROOT) -> str:
    done = subprocess.run(
        command, input=stdin, cwd=cwd, text=True, capture_output=True, check=False, timeout=4 * PATIENCE
    )
    if done.returncode:
        raise Failed(f"{done.stdout[-4000:]}{done.stderr}")
    return done.stdout


def refusal(*command: str | Path) -> str:
    """What a command that must fail says."""
    try:
        output = run(*command)
    except Failed as failure:
        return str(failure)
    raise Failed(f"{command} should have failed, but said: {output[:1000]}")


def equal(actual: object, expected: object) -> None:
    if actual != expected:
        raise Failed(f"expected {expected!r}, but got {actual!r}")


def matches(text: str, pattern: str) -> None:
    if not re.search(pattern, text):
        raise Failed(f"expected /{pattern}/ in: {text}")


def eventually(check: Callable[[], object], pause: float = 0.3) -> None:
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            check()
            return
        except Failed:
            if time.monotonic() > deadline:
                raise
        time.sleep(pause)


def run_steps(*steps: Callable[[], None]) -> None:
    """Stops at the first failure, since each step builds on those before it."""
    for step in steps:
        print(step.__name__.replace("_", " "), "... ", end="", flush=True)
        start = time.monotonic()
        try:
            step()
        except NotRun as reason:
            print(f"NOT run: {reason}", flush=True)
        except BaseException:
            print("FAILED", flush=True)
            raise
        else:
            print(f"ok ({time.monotonic() - start:.0f} s)", flush=True)
