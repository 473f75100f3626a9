"""The one dialog: a heading, something to read, and buttons."""

from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, Static


class Dialog(ModalScreen[str | None]):
    """Gives the chosen button's words. The first button, like Escape, gives None.

    It has the focus, and no letter is a shortcut, so that someone who types on agrees to nothing.
    """

    AUTO_FOCUS = "Button"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape", "dismiss"),
        ("left", "app.focus_previous"),
        ("right", "app.focus_next"),
        ("up", "scroll(-1)"),
        ("down", "scroll(1)"),
        ("pageup", "scroll(-10)"),
        ("pagedown", "scroll(10)"),
    ]

    def __init__(self, heading: str, body: RenderableType, *choices: str) -> None:
        super().__init__()
        self._heading = heading
        self._body = Text(body) if isinstance(body, str) else body
        self._choices = choices

    def compose(self) -> ComposeResult:
        with Vertical() as frame:
            frame.border_title = self._heading
            frame.border_subtitle = "Tab chooses, Enter confirms" if self._choices else "↑ ↓ scroll, Esc closes"
            with VerticalScroll(can_focus=False):
                yield Static(self._body)
            with Horizontal():
                yield Button("Cancel" if self._choices else "Close", compact=True)
                for choice in self._choices:
                    yield Button(choice, name=choice, compact=True)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        if self.is_active:
            self.dismiss(event.button.name)

    def action_scroll(self, rows: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=rows, animate=False)
