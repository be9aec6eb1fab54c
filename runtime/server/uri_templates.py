"""Reads the variables of an RFC 6570 template out of a URI. The libraries for that RFC only go the other way."""

import re
from urllib.parse import parse_qsl, unquote

LONGEST_URI = 8192

_EXPRESSION = re.compile(r"\{([+#./?&]?)([^{}]*)\}")


class UriTemplate:
    def __init__(self, template: str) -> None:
        self.names: list[str] = []
        self._query: list[str] = []
        self._fixed: set[tuple[str, str]] = set()
        self._absolute: set[str] = set()
        pieces = _EXPRESSION.split(template)
        if any(brace in literal for literal in pieces[::3] for brace in "{}"):
            raise ValueError(f"the URI template {template!r} has a brace without its partner")
        variables: list[tuple[str, bool]] = []
        literals = [pieces[0]]
        for operator, listed, literal in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            for index, spec in enumerate(listed.split(",")):
                name = spec.removesuffix("*")
                if not name.isidentifier() or name in self.names:
                    raise ValueError(f"the URI template {template!r} cannot have the variable {spec!r}")
                self.names.append(name)
                if operator in ("?", "&"):
                    self._query.append(name)
                    continue
                literals[-1] += operator if operator in (".", "/") else "," if index else operator.strip("+")
                spans = operator in ("+", "#") or spec != name
                if spans and (literals[-1].endswith("://") or not literals[-1].endswith("/")):
                    self._absolute.add(name)
                variables.append((name, spans))
                literals.append("")
            literals[-1] += literal
        if self._query:
            literals[-1], _, fixed = literals[-1].partition("?")
            self._fixed = set(parse_qsl(fixed, True))
        self._pattern = re.compile(_pattern(variables, [re.escape(literal) for literal in literals]), re.DOTALL)

    def match(self, uri: str) -> dict[str, str] | None:
        path, _, query = uri.partition("?") if self._query else (uri, "", "")
        if len(uri) > LONGEST_URI or not (match := self._pattern.fullmatch(path)):
            return None
        pairs = parse_qsl(query, True)
        values = {name: unquote(value) for name, value in match.groupdict().items()}
        values |= {name: value for name, value in pairs if name in self._query}
        escapes = any(self._escapes(name, value) for name, value in values.items())
        return values if self._fixed.issubset(pairs) and not escapes else None

    def _escapes(self, name: str, value: str) -> bool:
        """Whether a value, used as a file's path, would leave its folder."""
        path = value.replace("\\", "/")
        return ".." in path.split("/") or "\0" in path or (path.startswith("/") and name not in self._absolute)


def _pattern(variables: list[tuple[str, bool]], literals: list[str]) -> str:
    pattern, backtracks = literals[0], False
    for index, (name, spans) in enumerate(variables, 1):
        characters = "." if spans else "[^/?#]"
        # Only the last variable, and the first that spans slashes, may backtrack: that bounds the time to match.
        if index == len(variables) or (spans and not backtracks):
            pattern += f"(?P<{name}>{characters}+){literals[index]}"
            backtracks = True
        else:
            pattern += f"(?>(?P<{name}>{characters}+?){literals[index]})"
    return pattern
