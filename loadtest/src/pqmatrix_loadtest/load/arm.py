"""Runs locust against one throwaway server, and measures the server between the stages."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from ..homeserver import NO_CLAIM_LIMITS, Account, Homeserver
from ..postgres import Postgres
from ..results import CLASSICAL, PQ_MODULE, Arm
from .disk import file_bytes, live_bytes
from .dormant import add_dormant_users
from .figures import Spent, phase_figures
from .files import LOCUSTFILE
from .pacing import Pause, Progress
from .population import community_sizes, device_counts
from .workload import LoadError, Workload


def server_for(arm: str, postgres: Postgres | None) -> Homeserver:
    return Homeserver(module=arm == PQ_MODULE, postgres=postgres, **NO_CLAIM_LIMITS)


def device_owners(active: int, workload: Workload) -> list[str]:
    """A localpart for each active device."""
    counts = (count for size in community_sizes(active, workload) for count in device_counts(size, workload))
    return [f"user{number:06}" for number, count in enumerate(counts) for _ in range(count)]


class ArmRun:
    def __init__(
        self,
        server: Homeserver,
        postgres: Postgres | None,
        workload: Workload,
        active: int,
        show: Callable[[str, float], None],
    ) -> None:
        """`show` takes the stage, and the share of the arm that has been played since its last call."""
        self._server, self._postgres = server, postgres
        self._workload, self._active, self._show = workload, active, show
        self._communities = len(community_sizes(active, workload))
        self._log = server.folder / "locust.log"

    def run(self, arm: str, dormant: int) -> Arm:
        server, workload = self._server, self._workload
        server.settle()
        accounts = server.provision(device_owners(self._active, workload))
        onboarding, steady = Spent(), Spent()
        with self._locust(arm, accounts) as locust:
            self._stage(locust, "publishing keys", onboarding)
            self._show("adding dormant users", 0)
            before = file_bytes(server)
            add_dormant_users(server, dormant, accounts[0])
            dormant_bytes = file_bytes(server) - before if dormant else 0
            self._stage(locust, "onboarding", onboarding)
            self._stage(locust, "steady state", steady)
        both = (onboarding, steady)
        return Arm(
            wire_bytes=sum(sum(spent.tally.wire_bytes.values()) for spent in both),
            db_bytes=sum(spent.disk.total.total() for spent in both),
            decrypted=sum(spent.tally.decrypted for spent in both),
            undecryptable=sum(spent.tally.undecryptable for spent in both),
            failed_requests=sum(spent.tally.failed_requests for spent in both),
            dormant_db_bytes=dormant_bytes,
            onboarding=phase_figures(onboarding, workload.days["onboarding"], self._active),
            steady=phase_figures(steady, workload.days["steady"], self._active),
        )

    @contextmanager
    def _locust(self, arm: str, accounts: Sequence[Account]) -> Iterator[subprocess.Popen[bytes]]:
        folder = self._server.folder
        (folder / "accounts.json").write_bytes(msgspec.json.encode(accounts))
        (folder / "workload.yaml").write_bytes(msgspec.yaml.encode(self._workload))
        options = {
            "locustfile": LOCUSTFILE,
            "host": self._server.url,
            "accounts": "accounts.json",
            "workload": "workload.yaml",
            "client": "classical" if arm == CLASSICAL else "pq",
            "users": self._communities,
            "spawn-rate": self._communities,
            "paced": True,
        }
        command = [sys.executable, "-m", "locust", "--headless", "--only-summary"]
        command += [f"--{name}={value}" for name, value in options.items()]
        with (
            self._log.open("wb") as log,
            subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as locust,
        ):
            try:
                yield locust
            finally:
                locust.kill()

    def _stage(self, locust: subprocess.Popen[bytes], name: str, spent: Spent) -> None:
        """Let the communities go on until each has paused again."""
        assert locust.stdin and locust.stdout
        self._show(name, 0)
        disk, before = live_bytes(self._server), self._clocks()
        locust.stdin.write(b"\n")
        locust.stdin.flush()
        paused = 0
        while paused < self._communities:
            if not (line := locust.stdout.readline()):
                with self._log.open(errors="replace") as log:
                    raise LoadError(f"locust stopped while {name}:\n{log.read(6000)}")
            match msgspec.json.decode(line, type=Progress | Pause):
                case Progress(days):
                    self._show(name, days / sum(self._workload.days.values()) / self._communities)
                case Pause(tally):
                    spent.tally.add(tally)
                    paused += 1
        wall, server_cpu, database_cpu = (now - then for now, then in zip(self._clocks(), before, strict=True))
        spent.wall_seconds += wall
        spent.server_cpu_seconds += server_cpu
        spent.database_cpu_seconds += database_cpu
        for growth, new, old in zip(spent.disk, live_bytes(self._server), disk, strict=True):
            growth.update(new)
            growth.subtract(old)

    def _clocks(self) -> list[float]:
        processes = (self._server.process, self._postgres.process if self._postgres else None)
        return [time.monotonic(), *(process.cpu_seconds() if process else 0 for process in processes)]
