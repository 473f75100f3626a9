"""Plays rekeys and membership changes in a room, and records what they cost a sender and a reader."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from .measure import check, medians
from .network import DEVICE_ID, Device, Maker, Network, check_readable
from .options import Options
from .pq_device import PqDevice

Results = dict[str, dict[str, float]]


def play_rooms(make: Maker[Device], options: Options) -> Iterator[tuple[int, Results]]:
    """For each size, the median costs by operation."""
    with Network.open() as network:
        bystanders = [network.bystander(make) for _ in range(max(options.room_sizes) - 3)]
        for size in options.room_sizes:
            room = _Room(network, make, bystanders[: size - 3])
            for _ in range(options.rounds):
                room.play_round()
            room.play_first_send()
            yield size, {operation: medians(samples) for operation, samples in room.samples.items()}


class _Room:
    """A sender, a reader, a guest who is replaced in each round, and silent bystanders."""

    def __init__(self, network: Network, make: Maker[Device], bystanders: Sequence[str]) -> None:
        self._network, self._make, self._bystanders = network, make, bystanders
        self._sender, self._reader, self._guest = active = [network.device(make) for _ in range(3)]
        self._id = network.room([*(device.user_id for device in active), *bystanders])
        self.samples: dict[str, list[dict[str, float]]] = defaultdict(list)
        self._sender.receive()
        self._settle()

    def play_round(self) -> None:
        sender, server = self._sender, self._network.server
        self._record("rotate", partial(sender.rotate, self._id), self._reader)
        self._settle()
        if isinstance(sender, PqDevice):
            with sender.timing_core() as core:
                self._record("rekey", partial(sender.rekey, self._id), self._reader)
            self.samples["core"].append({"wrap": core["wrap"], "all": sum(core.values())})
            self._settle()

        server.set_membership(self._id, self._guest.user_id, "leave")
        self._record("remove", self._follow_membership, self._reader)
        check(not server.devices[self._guest.user_id, DEVICE_ID].queue, "a removed device was sent a key")
        self._guest = self._network.device(self._make)
        server.set_membership(self._id, self._guest.user_id, "join")
        self._record("add", self._follow_membership, self._reader)
        self._record("join", None, self._guest)
        self._settle()

    def play_first_send(self) -> None:
        """Once, since it uses up a one-time key of every device."""
        self._record("first send", partial(self._guest.share, self._id), self._reader)
        check_readable(self._id, self._guest, self._reader)

    def _follow_membership(self) -> None:
        self._sender.receive()
        self._sender.share(self._id)

    def _settle(self) -> None:
        check_readable(self._id, self._sender, self._reader, self._guest)
        self._sender.receive()
        self._network.drop_mail(self._bystanders)

    def _record(self, operation: str, create: Callable[[], None] | None, reader: Device) -> None:
        sample: dict[str, float] = {}
        key_bytes = wrap_bytes = 0
        if create:
            with self._network.meter.measuring() as cost:
                create()
            key_bytes, wrap_bytes = cost.sent + cost.received - cost.membership, cost.wraps
            sample = {
                "create_ms": cost.ms,
                "create_cpu_ms": cost.cpu_ms,
                "sender_up_bytes": cost.sent,
                "sender_down_bytes": cost.received,
            }
        with self._network.meter.measuring() as cost:
            reader.receive()
        self.samples[operation].append(sample | {"process_ms": cost.ms, "reader_bytes": cost.sent + cost.received})
        self.samples[f"{operation} bytes"].append(
            {"sender_keys": key_bytes, "wraps": wrap_bytes, "reader_down": cost.received}
        )
