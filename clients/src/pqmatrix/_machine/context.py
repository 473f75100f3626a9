"""What every part of the machine shares: the store, the keyring, the settings, the clock and the running jobs."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .._core import DamagedSecretError, Keyring
from .._types import SUITES, Settings, strength
from .base import limits
from .base.events import Event
from .base.jobs import Jobs
from .base.log import logger
from .base.wire import MALFORMED, Origin
from .store import Store
from .throttles import Throttles


@dataclass
class Context:
    store: Store
    keyring: Keyring
    settings: Settings
    clock: Callable[[], float]

    def __post_init__(self) -> None:
        self.me = me = self.keyring.device
        self.origin = Origin(me.user_id, me.curve25519, me.ed25519)
        self.store.devices.judge_for(me.user_id, self.settings.trust)
        self.min_strength = strength(SUITES[self.settings.min_kem])
        self.events = deque[Event](maxlen=limits.UNTAKEN_EVENTS)
        self.jobs = Jobs()
        self.throttles = Throttles(self.store, self.now)
        # About how many bytes others have sent us since the last clean-up.
        self.input_bytes = 0
        # Whether several front ends use the machine, each with a sync stream of its own.
        self.is_shared = False

    def now(self) -> int:
        return int(self.clock() * 1000)

    def elapsed(self, since: int) -> int:
        """Absolute, so that a clock which was set back cannot postpone anything for long."""
        return abs(self.now() - since)

    @contextmanager
    def transaction_with_events(self, *, durable: bool = True) -> Iterator[None]:
        """If it fails, its events are taken back, since repeating it would give them again."""
        count = len(self.events)
        try:
            with self.store.transaction(durable=durable):
                yield
        except BaseException:
            while len(self.events) > count:
                self.events.pop()
            raise

    @contextmanager
    def skipping_bad_input(self, what: str, sender: object) -> Iterator[None]:
        """Input that fails a check is logged, and everything done for it is undone.

        So is input that meets a damaged secret or a fault of ours, since one message must not stop every later
        sync. Those two are logged as errors, and not blamed on the sender.
        """
        try:
            with self.transaction_with_events():
                yield
        except DamagedSecretError:
            logger.error("Skipping %s from %r: a secret in %s is damaged", what, sender, self.store.path)
        except MALFORMED as error:
            logger.warning("Skipping %s from %r: %.200r", what, sender, str(error))
        except ValueError:
            logger.exception("Skipping %s from %r, which met a fault in pqmatrix", what, sender)


@dataclass
class Part:
    """A part of the machine. Its further fields are the parts that it uses."""

    _context: Context

    def __post_init__(self) -> None:
        self._store = self._context.store
        self._state = self._context.store.state
        self._jobs = self._context.jobs
        self._throttles = self._context.throttles
