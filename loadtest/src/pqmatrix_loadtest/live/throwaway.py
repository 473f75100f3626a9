"""Throwaway servers for a live run. The rooms are made once, and each arm starts from a copy of that database."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self

import gevent
import psutil  # type: ignore[import-untyped]

from ..deployment import Deployment
from ..load.disk import database_name, live_bytes
from ..postgres import Postgres
from ..processes import Process
from ..results import PQ_MODULE
from .orders import Seat
from .site import Usage

# With a second server, every fourth person is on it.
_REMOTE_EVERY = 4


class _Server(Deployment):
    is_making_rooms = True

    def config(self) -> dict[str, Any]:
        config = super().config()
        # A reverse proxy would take the connections of a burst. Synapse's own queue holds 50.
        config["listeners"][0]["backlog"] = 4096
        # The sync cache is as Synapse ships it.
        del config["caches"]
        # The user directory and room statistics work only on joins and leaves, so they would only slow the set-up.
        config |= {"stats": {"enabled": False}, "update_user_directory_from_worker": "nobody"}
        return config | {"push": {"enabled": not self.is_making_rooms}}


class Throwaway:
    shares_rooms = True

    def __init__(self, owners: Sequence[int], *, federates: bool, workers: int) -> None:
        """`owners` has each device's person."""
        self._owners, self._federates, self._workers = owners, federates, workers
        self._templates: list[str] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._postgres = stack.enter_context(Postgres(fsync=False))
            options: dict[str, Any] = {"module": False, "postgres": self._postgres, "federates": self._federates}
            self._servers = [_Server(workers=self._workers, **options)]
            self._servers += [_Server(**options)] if self._federates else []
            for server in self._servers:
                server.peers = [peer for peer in self._servers if peer is not server]
                stack.enter_context(server).settle()
            self.database = database_name(self._servers[0])
            self._seats = self._provision()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def seats(self, arm: str) -> list[Seat]:
        return self._seats

    def hides_module(self, arm: str) -> bool:
        return False

    def begin(self, arm: str) -> None:
        if not self._templates:
            for server in self._servers:
                # PostgreSQL's own pass would come at another moment in each arm.
                gevent.get_hub().threadpool.apply(server.sql, ("ANALYZE",))
            self._templates = [(server.postgres_arguments or {})["dbname"] for server in self._servers]
        self._stop()
        for server, template in zip(self._servers, self._templates, strict=True):
            server.has_module, server.is_making_rooms = arm == PQ_MODULE, False
            server.postgres_arguments = gevent.get_hub().threadpool.apply(self._postgres.create_database, (template,))
            server.start()

    def restart(self) -> None:
        self._stop()
        for server in self._servers:
            server.start()

    def usage(self) -> Usage:
        for process in (processes := self._processes()):
            process.check()
        assert self._postgres.process
        times = psutil.cpu_times()
        idle = times.idle + getattr(times, "iowait", 0)
        return Usage(
            [process.cpu_seconds() for process in processes],
            sum(psutil.Process(process.child.pid).memory_info().rss for process in processes),
            self._postgres.process.cpu_seconds(),
            (sum(times) - idle) / psutil.cpu_count(),
        )

    def table_bytes(self) -> Counter[str]:
        return sum((live_bytes(server).total for server in self._servers), Counter())

    def _processes(self) -> list[Process]:
        return [process for server in self._servers for process in (server.process, *server.workers) if process]

    def _stop(self) -> None:
        for server in self._servers:
            server.stop()

    def _provision(self) -> list[Seat]:
        seats = {}
        for server in self._servers:
            is_remote = server is not self._servers[0]
            devices = [
                device
                for device, person in enumerate(self._owners)
                if (self._federates and person % _REMOTE_EVERY == 1) == is_remote
            ]
            accounts = server.provision(f"user{self._owners[device]:06}" for device in devices)
            sync_ports = server.ports[1:] or server.ports
            for device, account in zip(devices, accounts, strict=True):
                # As Synapse's manual advises, one worker serves all of a user's syncs.
                port = sync_ports[self._owners[device] % len(sync_ports)]
                seats[device] = Seat(account, server.url, f"http://127.0.0.1:{port}")
        return [seats[device] for device in range(len(self._owners))]
