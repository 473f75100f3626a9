"""Hands communities to locust users and collects their tallies. It runs on the master, or in the only process."""

import logging
from pathlib import Path
from typing import Any

import gevent
import msgspec
from locust.env import Environment

from .accounts import read_communities
from .tally import Tally
from .workload import LoadError, read_workload

ASK, DEAL, DONE = "pqmatrix_ask", "pqmatrix_deal", "pqmatrix_done"
logger = logging.getLogger("pqmatrix")


class Dealer:
    def __init__(self, environment: Environment) -> None:
        options, runner = environment.parsed_options, environment.runner
        assert options and runner
        if not (options.host and options.accounts):
            raise LoadError("Name your own server with --host, and its test accounts with --accounts")
        self._environment, self._options, self._runner = environment, options, runner
        self._workload = read_workload(Path(options.workload) if options.workload else None)
        self._communities = read_communities(Path(options.accounts), self._workload)
        self._dealt = self._finished = 0
        self._total = Tally()
        runner.register_message(ASK, self._deal)
        runner.register_message(DONE, self._collect)
        environment.events.quitting.add_listener(self._conclude)
        logger.info("The accounts make %d communities. A locust user plays one.", len(self._communities))

    def _deal(self, msg: Any, **_: object) -> None:
        """Each is dealt once, since its devices' secrets end with its user."""
        hand = None
        if self._dealt < len(self._communities):
            hand = msgspec.to_builtins((self._workload, self._dealt, self._communities[self._dealt]))
            self._dealt += 1
        else:
            logger.warning("A locust user stays idle: the accounts are used up")
        self._runner.send_message(DEAL, hand, client_id=msg.node_id)

    def _collect(self, msg: Any, **_: object) -> None:
        self._total.add(msgspec.convert(msg.data, Tally))
        self._finished += 1
        if self._finished >= min(self._runner.target_user_count, len(self._communities)) and self._options.headless:
            gevent.spawn(self._runner.quit)

    def _conclude(self, **_: object) -> None:
        total = self._total
        logger.info(
            "%d of %d communities finished: %d decrypted, %d undecryptable, %d failed requests, %d bytes",
            *(self._finished, self._dealt, total.decrypted, total.undecryptable, total.failed_requests),
            sum(total.wire_bytes.values()),
        )
        if total.undecryptable or total.failed_requests or self._finished < self._dealt:
            self._environment.process_exit_code = 1
