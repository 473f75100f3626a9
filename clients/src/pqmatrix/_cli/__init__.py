"""The `pqmatrix` command."""

from collections.abc import Sequence

from .parser import parse


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    # Imported late, since help and usage errors need none of it.
    from .dispatch import dispatch

    return dispatch(arguments)
