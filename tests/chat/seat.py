"""A person at the chat, who knows only the keyboard and what is on the screen."""

import asyncio
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from textual import events
from textual.widgets import Button

from pqmatrix._chat.app import ChatApp
from pqmatrix._chat.dialog import Dialog
from pqmatrix._chat.history import History
from pqmatrix._chat.widgets import Composer

PATIENCE = 60


class Seat:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def history(self):
        view = self.app.chat.query_one(History)
        return [view.render_line(y).text.rstrip() for y in range(view.size.height)]

    @property
    def draft(self):
        return self.app.chat.query_one(Composer).text

    async def until(self, condition, *syncing):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.app.return_value is None, repr(self.app.return_value)
            assert time.monotonic() < deadline, self.screen
            await asyncio.sleep(0.05)
            for client in syncing:
                await client.catch_up()

    async def see(self, pattern, *syncing):
        await self.until(lambda: re.search(pattern, self.screen), *syncing)

    async def lose_sight_of(self, pattern):
        await self.until(lambda: not re.search(pattern, self.screen))

    async def paste(self, text):
        """The pilot takes tens of milliseconds for each key."""
        before = self.draft
        self.app.post_message(events.Paste(text))
        await self.until(lambda: self.draft != before)

    async def enter(self, text):
        await self.paste(text)
        await self.pilot.press("enter")

    async def choose(self, words):
        await self.see(f" {words} ")
        dialog = self.app.screen
        assert isinstance(dialog, Dialog)
        await self.until(lambda: isinstance(dialog.focused, Button))
        while dialog.focused.label != words:
            await self.pilot.press("tab")
        await self.pilot.press("enter")
        await self.until(lambda: self.app.screen is not dialog)

    async def photograph(self, name):
        """With PQMATRIX_SCREENSHOTS set to a folder, saves the screen there as a PNG. That needs Chromium."""
        if folder := os.environ.get("PQMATRIX_SCREENSHOTS"):
            await self.pilot.pause()
            await asyncio.to_thread(_render, self.app.export_screenshot(), Path(folder, f"{name}.png").resolve())


@asynccontextmanager
async def chatting(client, downloads=Path("unused"), *, ignore_unverified=True, size=(80, 24)):
    app = ChatApp(client, downloads=downloads, ignore_unverified=ignore_unverified)
    async with app.run_test(size=size) as pilot:
        seat = Seat(pilot)
        await seat.see(r">\[|You are in no room")
        yield seat
    assert app.return_value is None


def _render(svg, path):
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL).replace("Fira Code", "DejaVu Sans Mono")
    width, height = (round(float(side)) for side in re.search(r'viewBox="0 0 (\S+) (\S+)"', svg).groups())
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        page.write_text(f'<meta charset="utf-8"><body style="margin:0;width:{width}px">{svg}', encoding="utf-8")
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
        flags += f" disable-sync hide-scrollbars default-background-color=00000000 window-size={width},{height}"
        flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
        command = [shutil.which("chromium"), *(f"--{flag}" for flag in flags.split())]
        command += [f"--user-data-dir={folder}/profile", f"--screenshot={path}", page.as_uri()]
        subprocess.run(command, check=True, capture_output=True)
