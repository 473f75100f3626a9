"""What an event's content says, whatever its type and however malformed it is.

It reads the JSON itself, because nio makes a `BadEvent` of anything that its schemas do not expect.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

_FILE_TYPES = ("m.file", "m.image", "m.audio", "m.video")
_TEXT_TYPES = ("m.text", "m.notice", "m.emote")
# Most clients still send polls and their text under the names of the proposals.
_UNSTABLE_POLL = "org.matrix.msc3381.poll."
_UNSTABLE_TEXT = "org.matrix.msc1767.text"
_VERIFICATION = "m.key.verification."
_LONGEST_TYPE = 100


class Kind(StrEnum):
    """The values are the `type` in the command's JSON."""

    TEXT = "text"
    FILE = "file"
    STICKER = "sticker"
    LOCATION = "location"
    POLL = "poll"
    POLL_ANSWER = "poll_answer"
    POLL_END = "poll_end"
    REACTION = "reaction"
    DELETION = "deletion"
    DELETED = "deleted"
    OTHER = "other"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Attachment:
    name: str
    url: str
    # The content's `file` object, with the key and the hash. None if the server holds the file in the clear.
    encryption: dict[str, Any] | None = field(repr=False)


@dataclass(frozen=True)
class Content:
    kind: Kind
    # The sender's own words, unchanged.
    body: str = ""
    # Our words about it, in one line. They may name a type that the sender chose, in ASCII.
    remark: str = ""
    msgtype: str | None = None
    attachment: Attachment | None = None
    geo_uri: str | None = None
    # A poll's options: the text for each id.
    options: dict[str, str] = field(default_factory=dict)
    # The ids of the options that an answer to a poll picks.
    choices: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        """The body as a person should see it."""
        lines = [f"* {self.body}" if self.msgtype == "m.emote" and self.kind is Kind.TEXT else self.body]
        lines += [self.geo_uri or "", *(f"- {option}" for option in self.options.values())]
        return "\n".join(filter(None, lines))


def read_content(event_type: str, content: dict[str, Any]) -> Content:
    match event_type.replace(_UNSTABLE_POLL, "m.poll."), content:
        case "m.room.message", _:
            return _message(content)
        case "m.sticker", {"url": _}:
            return Content(Kind.STICKER, _text(content), "a sticker, whose picture is not encrypted and not shown")
        case "m.sticker", _:
            return Content(Kind.STICKER, _text(content), "a sticker, whose picture is not shown")
        case "m.reaction", {"m.relates_to": {"key": str(key)}}:
            return Content(Kind.REACTION, key)
        case "m.poll.start", {"m.poll": dict(poll)} | {"org.matrix.msc3381.poll.start": dict(poll)}:
            return Content(Kind.POLL, _text(poll.get("question")) or _text(content), "a poll", options=_options(poll))
        case (
            "m.poll.response",
            {"m.selections": list(picked)} | {"org.matrix.msc3381.poll.response": {"answers": list(picked)}},
        ):
            choices = tuple(choice for choice in picked if isinstance(choice, str))
            return Content(Kind.POLL_ANSWER, ", ".join(choices), "" if choices else "no choice", choices=choices)
        case "m.poll.end", _:
            return Content(Kind.POLL_END, _text(content), "the end of a poll")
        case step, _ if step.startswith(_VERIFICATION):
            return Content(Kind.OTHER, "", "a step of a verification")
    return Content(Kind.OTHER, _text(content), f"an event that pqmatrix cannot show in full: {_quoted(event_type)}")


def _message(content: dict[str, Any]) -> Content:
    body = _text(content)
    msgtype = given if isinstance(given := content.get("msgtype"), str) else None
    if msgtype in _TEXT_TYPES and isinstance(content.get("body"), str):
        return Content(Kind.TEXT, body, "a notice" if msgtype == "m.notice" else "", msgtype)
    if msgtype in _FILE_TYPES and (attachment := _attachment(content)):
        return Content(Kind.FILE, body or attachment.name, "", msgtype, attachment)
    if msgtype == "m.location" and isinstance(geo_uri := content.get("geo_uri"), str):
        return Content(Kind.LOCATION, body, "a location", msgtype, geo_uri=geo_uri)
    if msgtype == _VERIFICATION + "request":
        return Content(Kind.OTHER, body, "a request to verify", msgtype)
    if msgtype in (*_TEXT_TYPES, *_FILE_TYPES, "m.location", None):
        return Content(Kind.OTHER, body, "a malformed message, which pqmatrix cannot show in full", msgtype)
    return Content(Kind.OTHER, body, f"a message that pqmatrix cannot show in full: {_quoted(msgtype)}", msgtype)


def _attachment(content: dict[str, Any]) -> Attachment | None:
    name = given if isinstance(given := content.get("filename"), str) else _text(content)
    match content:
        case {"file": {"url": str(url)}}:
            return Attachment(name, url, content["file"])
        case {"url": str(url)}:
            return Attachment(name, url, None)
    return None


def _options(poll: dict[str, Any]) -> dict[str, str]:
    options: dict[str, str] = {}
    for answer in answers if isinstance(answers := poll.get("answers"), list) else ():
        match answer:
            case {"m.id": str(name)} | {"id": str(name)}:
                options.setdefault(name, _text(answer))
    return options


def _text(value: object) -> str:
    """The plain text of an object, in the classic form or in one of the extensible forms."""
    if not isinstance(value, dict):
        return ""
    for name in ("body", "m.text", _UNSTABLE_TEXT):
        if isinstance(found := value.get(name), str):
            return found
        for form in found if isinstance(found, list) else ():
            match form:
                case {"body": str(text)} if form.get("mimetype", "text/plain") == "text/plain":
                    return text
    return ""


def _quoted(type_name: object) -> str:
    return ascii(str(type_name)[:_LONGEST_TYPE])
