"""Each locust user plays one community, whose devices do the real cryptography. See docs/load-tests.md."""

import logging
import sys
from argparse import SUPPRESS, ArgumentParser
from contextlib import closing
from functools import partial
from queue import Queue
from threading import Barrier
from typing import Any

import msgspec
from locust import FastHttpUser, events, task
from locust.env import Environment
from locust.exception import StopUser
from locust.runners import WorkerRunner

from pqmatrix_loadtest.errors import CommandError
from pqmatrix_loadtest.homeserver import Account
from pqmatrix_loadtest.load.bounded_response import bound_responses
from pqmatrix_loadtest.load.community import Community
from pqmatrix_loadtest.load.dealer import ASK, DEAL, DONE, Dealer
from pqmatrix_loadtest.load.pacing import Pause, Progress
from pqmatrix_loadtest.load.tally import Tally
from pqmatrix_loadtest.load.transport import exchange
from pqmatrix_loadtest.load.workload import Workload

hands: Queue[Any] = Queue()


def add_options(parser: ArgumentParser) -> None:
    # The web UI must not offer these: the files are read at start-up.
    fixed: dict[str, Any] = {"default": "", "include_in_web_ui": False}
    parser.add_argument("--accounts", help="a JSON list of [user id, device id, access token]", **fixed)
    parser.add_argument("--workload", help="a file like the output of `pqmatrix-loadtest workload`", **fixed)
    parser.add_argument("--client", choices=["pq", "classical"], default="pq", help="default: pq")
    parser.add_argument("--paced", help=SUPPRESS, **fixed)


def set_up(environment: Environment, **_: object) -> None:
    assert environment.runner and environment.parsed_options
    bound_responses()
    environment.runner.register_message(DEAL, lambda msg, **_: hands.put(msg.data))
    if environment.parsed_options.paced:
        CommunityUser.barrier = Barrier(environment.parsed_options.num_users, action=_wait_for_the_signal)
    if not isinstance(environment.runner, WorkerRunner):
        try:
            Dealer(environment)
        except CommandError as error:
            sys.exit(str(error))


def _wait_for_the_signal() -> None:
    """The `run` command sends one byte to start each stage."""
    sys.stdin.buffer.read(1)


events.init_command_line_parser.add_listener(add_options)
events.init.add_listener(set_up)


class CommunityUser(FastHttpUser):
    barrier: Barrier | None = None
    insecure = False

    @task
    def play(self) -> None:
        runner = self.environment.runner
        runner.send_message(ASK)
        if hand := hands.get():
            try:
                total = self._play(*msgspec.convert(hand, tuple[Workload, int, list[Account]]))
            except Exception as error:
                is_explained = isinstance(error, CommandError | msgspec.DecodeError)
                logging.error("A community failed: %s", error, exc_info=not is_explained)
                total = Tally(failed_requests=1)
                if self.barrier:
                    self.barrier.abort()
            runner.send_message(DONE, msgspec.to_builtins(total))
        raise StopUser

    def _play(self, workload: Workload, number: int, accounts: list[Account]) -> Tally:
        classical, total = self.environment.parsed_options.client == "classical", Tally()
        transport = partial(exchange, self.client)
        with closing(Community(workload, number, accounts, transport, classical=classical)) as community:
            self._wait()
            community.publish_keys()
            self._tell(Pause(Tally()))
            community.make_rooms()
            for days in workload.days.values():
                for lived in community.live(days):
                    self._tell(Progress(lived))
                total.add(tally := community.close_phase())
                self._tell(Pause(tally))
        return total

    def _tell(self, news: Progress | Pause) -> None:
        if self.barrier:
            print(msgspec.json.encode(news).decode(), flush=True)
            if isinstance(news, Pause):
                self._wait()

    def _wait(self) -> None:
        if self.barrier:
            self.barrier.wait()
