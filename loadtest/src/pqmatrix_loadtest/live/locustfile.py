"""For the locust workers of `pqmatrix-loadtest live`, which is their master. See docs/load-tests.md."""

import logging
import sys
from contextlib import closing
from queue import Queue
from typing import Any

import msgspec
from locust import User, events, task
from locust.env import Environment
from locust.runners import WorkerRunner

from pqmatrix_loadtest.live.crowd import Crowd
from pqmatrix_loadtest.live.orders import JOURNAL, ORDER, Journal, Order
from pqmatrix_loadtest.load.bounded_response import bound_responses

orders: Queue[Any] = Queue()


def set_up(environment: Environment, **_: object) -> None:
    if not isinstance(environment.runner, WorkerRunner):
        sys.exit("This locustfile is for `locust --worker`. Its master is `pqmatrix-loadtest live`.")
    bound_responses()
    environment.runner.register_message(ORDER, lambda msg, **_: orders.put(msg.data))


events.init.add_listener(set_up)


class Devices(User):
    """Each worker has one such user, which runs all of the worker's devices."""

    @task
    def serve(self) -> None:
        with closing(Crowd(self.environment.events.request)) as crowd:
            while True:
                order = orders.get()
                try:
                    journal = crowd.obey(msgspec.msgpack.decode(order, type=Order))
                except Exception as error:
                    logging.exception("An order failed")
                    journal = Journal(failure=f"{type(error).__name__}: {error}")
                self.environment.runner.send_message(JOURNAL, msgspec.msgpack.encode(journal))
