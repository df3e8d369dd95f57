"""Product descriptions are often HTML. An encoder reads only a text's start, which tags would fill."""

import re
from html.parser import HTMLParser

_TAG = re.compile(r"</[a-z]\w*>|<(br|p|li|img)\b[^<>]{0,500}>", re.IGNORECASE)
_WITHIN_A_LINE = {"a", "b", "em", "font", "i", "span", "strong", "sub", "sup", "u"}


class _VisibleText(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.is_hidden = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)
        self.is_hidden = tag in ("script", "style")

    def handle_endtag(self, tag: str) -> None:
        self.is_hidden = False
        if tag not in _WITHIN_A_LINE:
            self.parts.append(" ")

    def handle_data(self, data: str) -> None:
        if not self.is_hidden:
            self.parts.append(data)


def without_markup(text: str) -> str:
    """The words that a browser would show. A text with no HTML tag is returned as it is."""
    if not _TAG.search(text):
        return text
    parser = _VisibleText()
    parser.feed(text)
    parser.close()
    return " ".join("".join(parser.parts).split())
