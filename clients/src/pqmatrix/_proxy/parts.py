"""Puts the proxy's parts together. Each uses only those above it."""

from .chat.conversation import Conversation
from .chat.rooms import RoomCommands
from .cover import Cover
from .outbox import Outbox
from .pairing import Pairing
from .reading.fetching import Fetcher
from .reading.gaps import Gaps
from .reading.late import LateEvents
from .reading.rewriting import Rewriter
from .reading.syncing import Syncs
from .room_states import RoomStates
from .sending import Sender
from .shadows.client_sessions import ClientSessions
from .shadows.devices import ShadowDevices
from .shadows.local_sessions import LocalSessions
from .shadows.mirror import Mirror
from .shadows.olm import LocalOlm
from .shadows.people import ShadowPeople
from .store import Store
from .to_device import ToDevice
from .upstream import Upstream


class Parts:
    def __init__(self, store: Store, upstream: Upstream, *, verified_only: bool) -> None:
        self.store, self.upstream = store, upstream
        self.pairing = pairing = Pairing(store)
        self.cover = Cover()
        self.outbox = outbox = Outbox(store)

        self.devices = devices = ShadowDevices(store)
        self.people = people = ShadowPeople(store)
        self.mirror = mirror = Mirror(store, upstream, outbox, devices, people)
        olm = LocalOlm(store, upstream, outbox, devices, mirror)
        client_sessions = ClientSessions(store)
        self.local_sessions = local_sessions = LocalSessions(store, olm)

        self.room_states = room_states = RoomStates(store, upstream, outbox)
        self.late = late = LateEvents(store, upstream, outbox)
        self.rewriter = rewriter = Rewriter(store, upstream, devices, mirror, local_sessions, late)
        self.fetcher = fetcher = Fetcher(store, upstream, self.cover, Gaps(store, upstream), rewriter)
        self.syncs = Syncs(store, upstream, outbox, local_sessions, fetcher, rewriter, late, room_states)

        self.sender = Sender(store, upstream, client_sessions, verified_only)
        self.to_device = ToDevice(
            store, upstream, outbox, devices, mirror, olm, client_sessions, local_sessions, verified_only
        )
        rooms = RoomCommands(upstream, self.cover, room_states, verified_only)
        self.conversation = Conversation(store, upstream, outbox, pairing, rooms)
