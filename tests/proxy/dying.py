"""Runs the command, and kills it at its DIE_AT-th step after SIGUSR1.

A step is a write to either store, an answer from the server, or an answer that is about to go to a client.
"""

import os
import signal
import sys
from contextlib import contextmanager

import nio

from pqmatrix._cli import main
from pqmatrix._machine.store import database as machine
from pqmatrix._proxy.server import Server
from pqmatrix._proxy.store import database as proxy

steps = None


def start_counting(*_):
    global steps
    steps = 0


def step():
    global steps
    if steps is not None and (steps := steps + 1) == int(os.environ["DIE_AT"]):
        os.kill(os.getpid(), signal.SIGKILL)


def count_writes(database):
    transaction, run = database.transaction, database.run

    def note(self):
        connection = self._connection
        if not connection.in_transaction and connection.total_changes != vars(self).get("seen"):
            self.seen = connection.total_changes
            step()

    @contextmanager
    def counted_transaction(self, **options):
        with transaction(self, **options):
            yield
        note(self)

    def counted_run(self, *arguments):
        result = run(self, *arguments)
        note(self)
        return result

    database.transaction, database.run = counted_transaction, counted_run


def count_calls(owner, name):
    method = getattr(owner, name)

    async def counted(*arguments, **options):
        result = await method(*arguments, **options)
        step()
        return result

    setattr(owner, name, counted)


count_writes(machine.Database)
count_writes(proxy.Database)
count_calls(nio.AsyncClient, "send")
count_calls(Server, "_handle")
signal.signal(signal.SIGUSR1, start_counting)
sys.exit(main())
