"""The closing table: each target that this run measured, and whether it is met."""

from collections.abc import Sequence

from .report import Row, Table, Target


def summarize(targets: Sequence[Target]) -> Table:
    rows = [
        Row(
            {"measure": target.measure, "target": target.wording, "result": "met" if target.is_met else "not met"},
            {"measured": target.value},
        )
        for target in targets
    ]
    return Table("targets", "Targets", rows, ["The targets are set for the default sizes."])
