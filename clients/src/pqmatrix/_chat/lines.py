"""Lays entries out in lines. Each line starts with a mark of ours, so others' text never reaches the left edge."""

from rich.console import Console
from rich.text import Text

from .._session.conversation import Link
from .._session.text import printable
from .badges import badge, identifier, label, message_badge
from .entries import Entry, Message, Note

_MUTED = "#9aa4b2"
_WARNING = "#f2cc60"


def lines(entry: Entry, console: Console, width: int) -> list[Text]:
    def behind(mark: str, text: Text, then: str | None = None) -> list[Text]:
        wrapped = text.wrap(console, max(width - len(mark), 2), overflow="fold")
        return [Text.assemble((then if row and then else mark, _MUTED), line) for row, line in enumerate(wrapped)]

    if isinstance(entry, Note):
        return behind(" · ", Text(label(entry.text), _MUTED), then="   ")
    if not isinstance(entry, Message):
        return behind(" · ", Text("Fetching earlier messages…", _MUTED))
    heading = Text.assemble(
        message_badge(entry.protection, entry.verified) if entry.protection else badge("UNREADABLE"),
        (f" {entry.time:%H:%M} " if entry.time else " ", _MUTED),
    )
    # The user id names the sender, since anyone can take any display name. It is never cut: its end is the server.
    sender = Text(identifier(entry.sender), "bold")
    if heading.cell_len + sender.cell_len > width:
        result = [heading, *behind(" ↳ ", sender)]
    else:
        result = [heading + sender]
        name = Text(f" “{label(entry.name)}”", _MUTED)
        if (
            entry.name
            and not entry.sender.startswith(f"@{entry.name}:")
            and result[0].cell_len + name.cell_len <= width
        ):
            result[0] += name
    if entry.caveat:
        result += behind(" ! ", Text(identifier(entry.caveat), _WARNING))
    for link in entry.links:
        result += behind(" ┌ ", Text(_describe(link), _MUTED), then=" ┆ ")
    if entry.body:
        result += behind(" │ ", Text(printable(entry.body, multiline=True)))
    if entry.remark:
        result += behind(" └ ", Text(label(entry.remark), f"italic {_MUTED}"))
    return result


def _describe(link: Link) -> str:
    if link.sender is None:
        return f"{link.words} a message that has not been fetched"
    excerpt = f": “{label(link.excerpt)}”" if link.excerpt else ""
    return f"{link.words} {identifier(link.sender)} ({link.label}){excerpt}"
