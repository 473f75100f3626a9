"""The commands for sending and reading."""

from pathlib import Path

from .building import ROOM, Commands, add_command, add_verified_only, positive


def add(commands: Commands) -> None:
    add_verified_only(add_command(commands, "chat", "chat:chat", "open the chat, in this terminal"))
    send = add_command(commands, "send", "send:send", "send text or files")
    send.add_argument("room", help=ROOM)
    send.add_argument("text", nargs="*", help="the message; with no text and no file, or with -, standard input")
    send.add_argument("-f", "--file", type=Path, action="append", default=[], help="attach a file; may be repeated")
    add_verified_only(send)
    more = "It resumes where the last listen stopped."
    listen = add_command(commands, "listen", "listen:listen", "print messages as they arrive", more)
    listen.add_argument("--once", action="store_true", help="print what has arrived, and exit")
    history = add_command(commands, "history", "history:history", "print a room's latest messages")
    history.add_argument("room", help=ROOM)
    history.add_argument("-n", "--count", type=positive, default=20, help="how many (default: 20)")
    for parser in (listen, history):
        parser.add_argument("--save-files", type=Path, metavar="FOLDER", help="download attachments into this folder")
