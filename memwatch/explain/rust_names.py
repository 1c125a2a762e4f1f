"""The name of a Rust function, from its symbol. Generic arguments and hashes are left out."""

import re

_HASH = re.compile(r"::h[0-9a-f]{16}\b.*")
_ESCAPES = {"$LT$": "<", "$GT$": ">", "$RF$": "&", "$C$": ",", "$u20$": " ", "..": "::"}
_IMPLEMENTATION = re.compile(r"^_?<&?(?:mut )?([\w:]+).*>(?=::)")
_NUMBER, _IDENTIFIER = re.compile(r"[0-9a-zA-Z]*_"), re.compile(r"(?:s\w*?_)?u?(0|\d+)_?")
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


def demangled(symbol: str) -> str:
    """Any other symbol comes back as it is."""
    if _HASH.search(symbol):  # the older scheme, which a C++ demangler has split into its parts
        name = _HASH.sub("", symbol)
        for escape, text in _ESCAPES.items():
            name = name.replace(escape, text)
        return _IMPLEMENTATION.sub(r"\1", re.sub(r"_?(\$u7b\$)+(\w+)(\$u7d\$)+", r"\2", name))
    try:
        return _Reader(symbol[2:]).path() if symbol.startswith("_R") else symbol
    except (ValueError, IndexError, RecursionError):
        return symbol


class _Reader:
    """For the scheme that the Rust compiler's book calls v0. Types are read as paths too."""

    def __init__(self, text: str, position: int = 0) -> None:
        self._text, self._position = text, position

    def path(self) -> str:
        tag = self._take(re.compile("."))[0]
        if tag == "B":  # a reference to an earlier position
            number = 0
            for digit in (digits := self._take(_NUMBER)[0][:-1]):
                number = 62 * number + _DIGITS.index(digit)
            return _Reader(self._text, number + bool(digits)).path()
        if tag == "C":
            return self._identifier()
        if tag == "N":
            self._position += 1
            return "::".join(filter(None, [self.path(), self._identifier()]))
        if tag in "MX":  # where the implementation stands says less than its type does
            self._take(re.compile(r"(s\w*?_)?"))
            self.path()
        if tag in "RQ":
            self._take(re.compile(r"(L\w*?_)?"))
        if tag == "F":
            self._take(re.compile(r"(G\w*?_)?U?(KC)?"))
        if tag == "D":
            self._take(re.compile(r"(G\w*?_)?"))
        if tag in "LK":
            self._take(re.compile(r"p|\w*?_"))
        parts = [self.path() for _ in range((tag in "MXYRQPOSA") + (tag in "XY"))]
        if tag == "A":
            self._take(re.compile(r"p|\w*?_"))
        while tag in "ITFD" and not self._take(re.compile("E?"))[0]:
            if tag == "D" and self._take(re.compile("p?"))[0]:
                self._identifier()
            parts.append(self.path())
        if tag in "FD":  # its return type, or its lifetime
            self.path()
        return next(iter(parts), "")

    def _identifier(self) -> str:
        length = int(self._take(_IDENTIFIER)[1])
        self._position += length
        return self._text[self._position - length : self._position]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if not (found := pattern.match(self._text, self._position)):
            raise ValueError(self._text)
        self._position = found.end()
        return found
