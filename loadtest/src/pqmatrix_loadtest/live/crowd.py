"""The devices of one locust worker, and the orders that it carries out for the master."""

import gc
import logging
import time
from collections import Counter

import gevent
import gevent.lock
import gevent.pool
import psutil  # type: ignore[import-untyped]
from locust.event import EventHook

from pqmatrix import Settings
from pqmatrix._machine import RequestFailed
from pqmatrix._machine.base.wire import server_of

from ..errors import CommandError
from . import actions
from .actions import Action
from .device import LiveDevice
from .network import Network
from .orders import Collect, Journal, Open, Order, Play, Room


class Crowd:
    def __init__(self, request_event: EventHook) -> None:
        self._network = Network(request_event)
        self._tasks = gevent.pool.Group()
        self._devices: dict[int, LiveDevice] = {}
        self._first_rooms: dict[str, bytes] = {}
        self._pending = 0

    def obey(self, order: Order) -> Journal:
        match order:
            case Open():
                self._open(order)
            case Play():
                self._pending += len(order.actions)
                self._tasks.spawn(self._play, order)
        journal, self._network.journal = self._network.journal, Journal()
        journal.now, journal.cpu_seconds = time.time(), time.process_time()
        journal.pending_actions, journal.pending_requests = self._pending, self._network.pending
        journal.memory_bytes = psutil.Process().memory_info().rss
        if order == Collect(with_rooms=True):
            journal.room_devices = Counter(room for device in self._devices.values() for room in device.members)
        return journal

    def close(self) -> None:
        self._tasks.kill()
        self._network.close()
        for device in self._devices.values():
            device.client.close()
        self._devices, self._pending, self._network.journal = {}, 0, Journal()
        # The next arm must not pay for collecting this one's clients.
        gc.collect()

    def _open(self, order: Open) -> None:
        self.close()
        self._network.hides_module = order.hides_module
        settings = Settings(kem=order.kem, min_kem=order.kem)
        self._devices = {
            n: LiveDevice(n, seat, settings, self._network, self._tasks) for n, seat in order.seats.items()
        }

    def _play(self, order: Play) -> None:
        places = gevent.lock.Semaphore(order.parallel or len(order.actions))
        for action in sorted(order.actions, key=lambda action: action.at):
            gevent.sleep(max(0, order.start + action.at - time.time()))
            places.acquire()
            self._tasks.spawn(self._attempt, action, order).link(lambda _: places.release())

    def _attempt(self, action: Action, order: Play) -> None:
        try:
            self._act(self._devices[action.device], action, order)
        except Exception as error:
            is_explained = isinstance(error, CommandError | RequestFailed)
            logging.error("%s failed: %s", type(action).__name__, error, exc_info=not is_explained)
            cause = error.errcode if isinstance(error, RequestFailed) else type(error).__name__
            self._network.journal.note_error(f"{type(action).__name__} failed: {cause[:60]}")
        finally:
            self._pending -= 1

    def _act(self, device: LiveDevice, action: Action, order: Play) -> None:
        match action:
            case actions.MakeRoom(room=room, federates=federates):
                room_id = device.create_room(federates=federates)
                self._network.journal.new_rooms[room] = Room(room_id, server_of(device.user_id))
            case actions.Join(room=room):
                device.set_membership(order.rooms[room].id, joins=True, via=order.rooms[room].via)
            case actions.Leave(room=room):
                device.set_membership(order.rooms[room].id, joins=False)
            case actions.Publish(is_classical=is_classical):
                device.publish(is_classical=is_classical)
            case actions.FetchRooms():
                self._first_rooms[device.user_id] = device.fetch_rooms()
            case actions.FirstSync():
                device.sync_first(self._first_rooms[device.user_id])
            case actions.Upgrade():
                device.upgrade()
            case actions.Settle():
                device.settle()
            case actions.GoOnline():
                device.go_online()
            case actions.GoOffline():
                device.go_offline()
            case actions.LogIn(is_classical=is_classical):
                device.publish(is_classical=is_classical)
                device.go_online()
            case actions.LogOut():
                device.log_out()
            case actions.Say(room=room, text=text, is_session_over=is_session_over):
                device.say(room, order.rooms[room].id, text, is_session_over=is_session_over)
            case actions.Hoard(targets=targets):
                device.hoard([order.addresses[target] for target in targets], has_module=order.uses_module)
