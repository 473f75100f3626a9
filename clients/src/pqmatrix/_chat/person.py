"""What commands need of the screen."""

from typing import Protocol

from rich.console import RenderableType

from .model import Room


class Person(Protocol):
    def tell(self, text: str, *, is_failure: bool = False) -> None:
        """Show a line. It may hold others' text."""

    async def ask(self, heading: str, body: RenderableType, *choices: str) -> str | None:
        """Show a dialog. Others' text in it must have been through `label`."""

    def hand_back(self, room: Room | None, text: str) -> None:
        """Put text back in front of a room's draft."""

    def go_to(self, room_id: str) -> None:
        """Open a room, as soon as a sync has brought it."""

    async def action_quit(self) -> None: ...
