"""Turns Markdown into the HTML of a Matrix message."""

import html
import re

from markdown_it import MarkdownIt

# The schemes that the Matrix specification allows in a link.
_LINK = re.compile(r"(https?|ftp|mailto|magnet):", re.IGNORECASE)


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_LINK.match(url))


# Raw HTML stays text. Images are off, since Matrix allows only its own addresses in them, so one becomes a link.
# Link definitions are off, since a line such as "[1]: https://example.org" would vanish from the message.
_PARSER = (
    _Markdown("commonmark", {"html": False, "breaks": True})
    .enable(["strikethrough", "table"])
    .disable(["image", "reference"])
)


def to_html(text: str) -> str | None:
    """None if the text has no formatting, so that it can go as plain text."""
    tokens = _PARSER.parse(text)
    rendered: str = _PARSER.renderer.render(tokens, _PARSER.options, {}).rstrip("\n")
    # Clients put space around a paragraph, which a one-paragraph message should not have.
    if [token.type for token in tokens] == ["paragraph_open", "inline", "paragraph_close"]:
        rendered = rendered.removeprefix("<p>").removesuffix("</p>")
    if "<" in (words := re.sub(r"</?p>|<br />", " ", rendered)) or html.unescape(words).split() != text.split():
        return rendered
    return None
