"""A live run's progress, as plain lines that suit a terminal and a log alike."""

import time

_PERIOD_SECONDS = 30


class ProgressLines:
    def __init__(self) -> None:
        self.arm = ""
        self._started = time.monotonic()
        self._last = ("", 0.0)

    def say(self, line: str) -> None:
        print(line, flush=True)

    def show(self, stage: str, share: float) -> None:
        name, now = f"{self.arm}: {stage}", time.monotonic()
        if name != self._last[0] or now - self._last[1] >= _PERIOD_SECONDS:
            minutes, seconds = divmod(int(now - self._started), 60)
            self.say(f"{minutes:3}:{seconds:02}  {name}{f', {share:.0%}' if name == self._last[0] else ''}")
            self._last = name, now
