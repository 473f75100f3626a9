"""A run's main figures, for the terminal."""

from collections.abc import Callable

from rich import box
from rich.table import Table

from ..results import CLASSICAL, Arm, Results


def summary(results: Results) -> Table:
    table = Table("Steady state", box=box.SIMPLE_HEAD, caption="Bytes are scaled to all messages.")
    for name in results.arms:
        table.add_column(name, justify="right")

    def row(label: str, figure: Callable[[Arm], float], style: str = ",.0f") -> None:
        table.add_row(label, *(format(figure(arm), style) for arm in results.arms.values()))

    def wire_row(purpose: str) -> None:
        def figure(arm: Arm) -> float:
            user_days = results.active_users * arm.steady.simulated_days
            return arm.steady.scaled_wire_bytes_by_purpose.get(purpose, 0) / user_days

        row(f"  {purpose}", figure)

    row("Wire bytes a user a day", lambda arm: arm.steady.wire_bytes_per_user_day)
    for purpose in sorted({name for arm in results.arms.values() for name in arm.steady.wire_bytes_by_purpose}):
        wire_row(purpose)
    row("Database bytes a user a day", lambda arm: arm.steady.db_bytes_per_user_day)
    if base := results.arms.get(CLASSICAL):
        row(
            "Wire over classical",
            lambda a: a.steady.wire_bytes_per_user_day / base.steady.wire_bytes_per_user_day,
            ".3f",
        )
        row(
            "Database over classical",
            lambda a: a.steady.db_bytes_per_user_day / base.steady.db_bytes_per_user_day,
            ".3f",
        )
    row("Sent a user a day", lambda arm: arm.steady.sent_per_user_day, ".1f")
    row("Received a user a day", lambda arm: arm.steady.received_per_user_day, ".1f")
    row("Median latency, ms", lambda arm: arm.steady.latency_ms.p50)
    row("Synapse CPU, s", lambda arm: arm.steady.server_cpu_seconds, ".1f")
    row("Claims", lambda arm: arm.steady.claims)
    table.add_section()
    row("Decrypted, whole run", lambda arm: arm.decrypted)
    row("Undecryptable, whole run", lambda arm: arm.undecryptable)
    row("Failed requests, whole run", lambda arm: arm.failed_requests)
    return table
