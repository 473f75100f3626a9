"""What one user pays to publish prekeys, to contact devices, and to hold a conversation."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from pqmatrix import Settings

from .measure import medians
from .network import Device, Maker, Network, check_readable
from .options import Options
from .pq_device import PqDevice
from .report import Row, Table
from .stock_device import StockDevice

_NEVER = 1_000_000
_Rounds = Iterator[dict[str, float]]


def run(options: Options) -> Iterator[Table]:
    protocols: dict[str, Maker[Device]] = {
        "classical": StockDevice,
        "PQXDH": partial(PqDevice, settings=Settings(ratchet_messages=_NEVER)),
        "PQXDH, default ratchet": PqDevice,
        "PQXDH, ratchet every turn": partial(PqDevice, settings=Settings(ratchet_messages=1)),
    }
    scenarios = {
        f"publish {options.prekeys} prekeys": _publish,
        f"contact {options.contacts} devices": _contact,
        f"{options.messages} messages": _converse,
    }
    rows = []
    for scenario, play in scenarios.items():
        baseline = None
        for protocol, make in protocols.items():
            with Network.open() as network:
                values = medians(list(play(network, make, options)))
            rows.append(Row({"scenario": scenario, "protocol": protocol}, values, baseline))
            baseline = baseline or rows[-1]
    notes = [
        f"The KEM is {Settings().kem}. Times leave out the server's share. Stored bytes are growth.",
        "Messages are pairwise, each carries a room key, and the two ends take turns. Their row adds up both ends.",
    ]
    yield Table("scenarios", "A user's scenarios", rows, notes)


def _publish(network: Network, make: Maker[Device], options: Options) -> _Rounds:
    for _ in range(options.rounds):
        device = network.device(make)
        yield _measure(network, [device], partial(device.publish_prekeys, options.prekeys))


def _contact(network: Network, make: Maker[Device], options: Options) -> _Rounds:
    peers = [network.bystander(make) for _ in range(options.contacts)]
    for _ in range(options.rounds):
        device = network.device(make)
        yield _measure(network, [device], partial(device.contact, peers))


def _converse(network: Network, make: Maker[Device], options: Options) -> _Rounds:
    def take_turns(room_id: str, speaker: Device, listener: Device) -> None:
        for _ in range(options.messages):
            speaker.rotate(room_id)
            listener.receive()
            speaker, listener = listener, speaker

    for _ in range(options.rounds):
        alice, bob = network.device(make), network.device(make)
        room_id = network.room([alice.user_id, bob.user_id])
        # The handshake belongs to the scenario before this one.
        alice.receive()
        check_readable(room_id, alice, bob)
        check_readable(room_id, bob, alice)
        yield _measure(network, [alice, bob], partial(take_turns, room_id, alice, bob))
        check_readable(room_id, alice, bob)
        check_readable(room_id, bob, alice)


def _measure(network: Network, devices: Sequence[Device], action: Callable[[], None]) -> dict[str, float]:
    def on_clients() -> int:
        return sum(device.stored_bytes() for device in devices)

    client, server = on_clients(), network.stored_bytes()
    with network.meter.measuring() as cost:
        action()
    return {
        "time_ms": cost.ms,
        "cpu_ms": cost.cpu_ms,
        "sent_bytes": cost.sent,
        "received_bytes": cost.received,
        "client_stored_bytes": on_clients() - client,
        "server_stored_bytes": network.stored_bytes() - server,
    }
