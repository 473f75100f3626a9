"""Element windows in Chromium, driven through app/driver in a process of its own."""

import asyncio
import json
import re
from dataclasses import dataclass
from pathlib import Path

APP = Path(__file__).parent / "app"
SCREENSHOTS = Path(__file__).parent / "screenshots"
PATIENCE_SECONDS = 45
# The sender of the proxy's notices and answers.
PROXY = "@pqmatrix:proxy.invalid"


class StepFailed(AssertionError):
    """Element did not show what a step needed."""


@dataclass
class Line:
    """One event as Element shows it. app/driver/timeline.mjs reads it."""

    id: str
    sender: str
    # A message's text, or a file's name.
    text: str
    # The text that a reply shows of the message that it answers.
    quote: str
    is_edited: bool
    is_unreadable: bool
    is_in_view: bool
    has_failed: bool
    reactions: list[str]
    # The tooltip of Element's warning beside the message, or empty if there is none.
    shield: str

    @property
    def is_sent(self):
        """Element gives a message a provisional id until the server has taken it."""
        return self.id.startswith("$")


class Browser:
    def __init__(self, process):
        self._process = process
        self._turn = asyncio.Lock()

    @classmethod
    async def start(cls, chromium):
        pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
        main = APP / "driver" / "main.mjs"
        return cls(await asyncio.create_subprocess_exec("node", main, chromium, limit=2**26, **pipes))

    async def run(self, window, step, *arguments):
        async with self._turn:
            self._process.stdin.write(json.dumps([window, step, *arguments], default=str).encode() + b"\n")
            line = await self._process.stdout.readline()
        answer = json.loads(line) if line else {"error": "the driver has ended"}
        if "error" in answer:
            raise StepFailed(f"{window}: {step}: {answer['error']}")
        return answer["result"]

    async def close(self):
        self._process.stdin.close()
        try:
            await asyncio.wait_for(self._process.wait(), PATIENCE_SECONDS)
        except TimeoutError:
            self._process.kill()
            await self._process.wait()


class Window:
    """One person's Element. `do` takes the steps of app/driver/element.mjs."""

    def __init__(self, browser, name, user_id, pictures):
        self.name, self.user_id = name, user_id
        self._browser, self._pictures = browser, pictures

    async def do(self, step, *arguments):
        return await self._browser.run(self.name, step, *arguments)

    async def lines(self, panel="room"):
        return [Line(**line) for line in await self.do("timeline", panel)]

    async def wait_for(self, wanted, condition, *, panel="room", meanwhile=None):
        """The newest line that meets the condition, once there is one. `meanwhile` is a step to repeat until then."""
        deadline = asyncio.get_running_loop().time() + PATIENCE_SECONDS
        while not (found := list(filter(condition, lines := await self.lines(panel)))):
            if asyncio.get_running_loop().time() > deadline:
                raise StepFailed(f"{self.name} does not see {wanted} among:\n" + "\n".join(map(repr, lines)))
            if meanwhile:
                await self.do(meanwhile)
            await asyncio.sleep(0.2)
        return found[-1]

    async def sees(self, text, condition=lambda line: line.is_sent, **options):
        """The newest line that contains this text and meets the condition, once there is one."""
        return await self.wait_for(repr(text), lambda line: text in line.text and condition(line), **options)

    async def say(self, text, panel="room"):
        await self.do("send", text, panel)
        return await self.sees(text, lambda line: line.is_sent and line.sender == self.user_id, panel=panel)

    async def is_told(self, text, *, but=()):
        """The proxy's newest notice with this text, in any case, once there is one that is not among `but`."""
        old = {line.id for line in but}
        return await self.wait_for(
            f"a notice of {text!r}",
            lambda line: line.sender == PROXY and text in line.text.lower() and line.id not in old,
        )

    async def requests(self, pattern):
        """The status of each answered request whose method and address match."""
        answers = re.findall(r"^(\d{3}) (.*)$", await self.do("log"), re.MULTILINE)
        return [int(status) for status, request in answers if re.search(pattern, request)]

    async def screenshot(self, label):
        await self.do("screenshot", self._pictures / f"{self.name}-{label}.png")

    async def save_evidence(self):
        """The last screen and the console, which are what explains a failure."""
        (self._pictures / f"{self.name}.log").write_text(await self.do("log"))
        await self.screenshot("end")
