"""Servers as child processes on loopback."""

import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil  # type: ignore[import-untyped]

_START_TIMEOUT = 120


class ServerError(Exception):
    pass


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Process:
    def __init__(self, name: str, command: Sequence[object], log: Path, **options: Any) -> None:
        self._name = name
        self._log = log
        with log.open("ab") as output:
            self.child = subprocess.Popen(
                [str(part) for part in command], stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
            )

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while not is_ready():
            if self.child.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise ServerError(f"{self._name} did not start:\n{self._log.read_text(errors='replace')[-3000:]}")
            time.sleep(0.1)

    def cpu_seconds(self) -> float:
        """With its children, living or dead."""
        parent, total = psutil.Process(self.child.pid), 0.0
        for process in (parent, *parent.children()):
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                total += times.user + times.system + times.children_user + times.children_system
        return total

    def stop(self, signal: int | None = None) -> None:
        if signal is None:
            self.child.terminate()
        else:
            self.child.send_signal(signal)
        try:
            self.child.wait(15)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()
