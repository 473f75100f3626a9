"""The commands for sending and reading."""

from pathlib import Path

from .building import ROOM, Commands, add_command, add_reason, add_verified_only, message_id, positive

_OWN = "'$id', or last for your latest message"
_OTHERS = "'$id', or last for the latest message of anyone else"
_MARKDOWN = "format the text as Markdown; HTML in it stays text"


def add(commands: Commands) -> None:
    add_verified_only(add_command(commands, "chat", "chat:chat", "open the chat, in this terminal"))
    more = "To a user, it starts a direct chat if need be."
    send = add_command(commands, "send", "send:send", "send text or files", more)
    send.add_argument("room", help=ROOM)
    send.add_argument("text", nargs="*", help="the message; with no text and no file, or with -, standard input")
    send.add_argument("-f", "--file", type=Path, action="append", default=[], help="attach a file; may be repeated")
    send.add_argument("--markdown", action="store_true", help=_MARKDOWN)
    send.add_argument("--notice", action="store_true", help="send a notice, which bots do not answer")
    link = send.add_mutually_exclusive_group()
    link.add_argument("--reply-to", type=message_id, metavar="MESSAGE", help=f"answer this message: {_OTHERS}")
    link.add_argument(
        "--thread", type=message_id, metavar="MESSAGE", help="send in this message's thread, or start one"
    )
    add_verified_only(send)
    _add_changes(commands)
    more = "It resumes where the last listen stopped."
    listen = add_command(commands, "listen", "listen:listen", "print messages as they arrive", more)
    listen.add_argument("--once", action="store_true", help="print what has arrived, and exit")
    history = add_command(commands, "history", "history:history", "print a room's latest messages")
    history.add_argument("room", help=ROOM)
    history.add_argument("-n", "--count", type=positive, default=20, help="how many (default: 20)")
    for parser in (listen, history):
        parser.add_argument("--save-files", type=Path, metavar="FOLDER", help="download attachments into this folder")
        parser.add_argument("--ids", action="store_true", help="show each message's id, to reply to it or edit it")


def _add_changes(commands: Commands) -> None:
    more = "It refuses if the edit would have less protection than the message."
    edit = add_command(commands, "edit", "send:edit", "replace the text of a message of yours", more)
    more = "Only required and authenticated rooms encrypt reactions. To take one back, delete it."
    react = add_command(commands, "react", "send:react", "react to a message", more)
    more = "Its edits go too. Whoever has read it may have kept a copy."
    delete = add_command(commands, "delete", "send:delete", "delete a message or a reaction", more)
    for parser, message in ((edit, _OWN), (react, _OTHERS), (delete, _OWN)):
        parser.add_argument("room", help=ROOM)
        parser.add_argument("message", type=message_id, help=message)
    edit.add_argument("text", nargs="*", help="the new text; with none, or with -, standard input")
    edit.add_argument("--markdown", action="store_true", help=_MARKDOWN)
    react.add_argument("emoji", help="an emoji, or its name, such as :+1: or :heart:")
    add_verified_only(edit)
    add_verified_only(react)
    add_reason(delete)
