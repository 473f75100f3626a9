"""Runs a machine's flows in a random order, as an event loop on a slow network might."""

from pqmatrix._machine import Compute, Request, Start, Wait

# How often a wait runs out of patience while other flows could still go on.
_IMPATIENCE = 0.03
_DONE = object()


class _Task:
    def __init__(self, flow):
        self.flow, self.value = flow, None
        # The step that is to be carried out next. If there is none, the flow is to be sent `result`.
        self.step = self.result = None
        self.is_busy = False


class Scheduler:
    """A flow that was started in the background can outlive the action that started it."""

    def __init__(self, dice, totals, exchange, pause):
        self._dice, self._totals, self._exchange, self._pause = dice, totals, exchange, pause
        self._background = []

    def run(self, flow):
        main = _Task(flow)
        try:
            while main.step is not _DONE:
                self._advance(self._choose([main, *self._background]))
        finally:
            flow.close()
        self._totals["jobs that outlive their action"] += bool(self._background)
        return main.value

    def drain(self):
        while self._background:
            self._advance(self._choose(self._background))

    def stop(self):
        while self._background:
            self._background.pop().flow.close()

    def _choose(self, tasks):
        tasks = [task for task in tasks if not task.is_busy]
        blocked = [task for task in tasks if isinstance(task.step, Wait) and not task.step.until()]
        ready, impatient = [t for t in tasks if t not in blocked], [t for t in blocked if t.step.patience is not None]
        assert ready or impatient, "the flows wait for each other"
        if impatient and (not ready or self._dice.random() < _IMPATIENCE):
            self._totals["waits that ran out"] += 1
            return self._dice.choice(impatient)
        return self._dice.choice(ready)

    def _advance(self, task):
        """A request's answer reaches its flow in a later turn, so other flows can come between."""
        task.is_busy = True
        try:
            step, task.step = task.step, None
            if step is not None:
                task.result = self._carry_out(step)
            if not isinstance(step, Request):
                task.step = task.flow.send(task.result)
        except StopIteration as stop:
            task.step, task.value = _DONE, stop.value
        except BaseException:
            task.step = _DONE
            task.flow.close()
            raise
        finally:
            task.is_busy = False
            if task.step is _DONE and task in self._background:
                self._background.remove(task)

    def _carry_out(self, step):
        match step:
            case Request():
                return self._exchange(step)
            case Start():
                return self._background.append(_Task(step.flow))
            case Wait():
                return step.until()
            case Compute():
                return step.work()
        return self._pause()
