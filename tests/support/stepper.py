"""Runs an actor's flows side by side in a fixed order, and lets a test hold the server's answers back."""

from pqmatrix._machine import Request, Start, Wait
from support.actors import Actor
from support.world import encryption

ROOM = "!room"
ALICE, BOB, CAROL = "@alice:stock.test", "@bob:stock.test", "@carol:stock.test"


def add_room(actors, room_id=ROOM):
    server, creator = actors[0].server, actors[0].user_id
    server.add_event(room_id, creator, "m.room.create", {}, "")
    server.add_event(room_id, creator, "m.room.encryption", encryption()["content"], "")
    for user_id in dict.fromkeys(actor.user_id for actor in actors):
        server.set_membership(room_id, user_id, "join")


def room_of(server, *user_ids):
    actors = [Actor(server, user_id, "D") for user_id in user_ids]
    add_room(actors)
    for actor in actors * 3:
        actor.sync()
    return actors


class Task:
    def __init__(self, flow):
        self.flow = flow
        self.step = self.answer = self.value = None
        self.is_done = self.is_held = False


class Stepper:
    """Flows take turns at each request. A wait runs out of patience only when the test says so."""

    def __init__(self, actor):
        self._actor, self._tasks = actor, []
        # The answer to a request whose path has this text stays on its way until `release`.
        self.hold = None

    def start(self, flow):
        self._tasks.append(task := Task(flow))
        return task

    def send(self, room_id=ROOM):
        """Start to encrypt a message."""
        return self.start(self._actor.machine.encrypt(room_id, "m.room.message", {}, ignore_unverified=True))

    def post(self, task, room_id=ROOM):
        """Put the message of a finished send into the room."""
        assert task.is_done
        return self._actor.server.add_event(room_id, self._actor.user_id, *task.value[:2])

    def run(self):
        """Until each flow has ended, is held, or waits."""
        while ready := [task for task in self._tasks if self._is_ready(task)]:
            for task in filter(self._is_ready, ready):
                self._advance(task)

    def release(self, *, then_hold=None):
        assert any(task.is_held for task in self._tasks)
        self.hold = then_hold
        for task in self._tasks:
            task.is_held = False
        self.run()

    def lose_patience(self):
        """Run, and let each wait that has a limit run out."""
        self.run()
        while waiting := [t for t in self._tasks if not t.is_done and isinstance(t.step, Wait) and t.step.patience]:
            self._advance(waiting[0])
            self.run()

    def _is_ready(self, task):
        return not (task.is_done or task.is_held) and (not isinstance(task.step, Wait) or task.step.until())

    def _advance(self, task):
        try:
            task.step = task.flow.send(task.step.until() if isinstance(task.step, Wait) else task.answer)
        except StopIteration as stop:
            task.is_done, task.value = True, stop.value
            return
        except BaseException:
            task.is_done = True
            raise
        task.answer = None
        if isinstance(task.step, Start):
            self.start(task.step.flow)
        elif isinstance(task.step, Request):
            task.answer = self._actor.exchange(task.step)
            task.is_held = bool(self.hold) and self.hold in task.step.path
