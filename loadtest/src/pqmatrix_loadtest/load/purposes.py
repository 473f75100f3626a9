"""Where the steady state's traffic goes, for the terminal."""

from rich import box
from rich.table import Table

from ..results import Results


def purposes_table(results: Results) -> Table:
    table = Table("Steady state, bytes a user a day", box=box.SIMPLE_HEAD)
    for name in results.arms:
        table.add_column(name, justify="right")
    phases = [arm.steady for arm in results.arms.values()]
    user_days = results.active_users * phases[0].simulated_days
    for purpose in sorted({purpose for phase in phases for purpose in phase.wire_bytes_by_purpose}):
        table.add_row(purpose, *(f"{p.scaled_wire_bytes_by_purpose.get(purpose, 0) / user_days:,.0f}" for p in phases))
    return table
