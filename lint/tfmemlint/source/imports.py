"""Reads import statements from text, so that neither the index nor a module's top level needs a syntax tree."""

import re
from typing import NamedTuple

_REST = r"(?:\\\n|[^\n#;])*"
_STATEMENT = re.compile(rf"(?:from[ \t]+([.\w]+)[ \t\\\n]+)?import\b[ \t]*(\([^)]*\)|{_REST})")
_AT_START = re.compile(rf"(?:\n[ \t\f]*|[:;] ?)(?=[fi]){_STATEMENT.pattern}")
_NAME = re.compile(r"([\w.]+|\*)(?:[\s\\]+as[\s\\]+(\w+))?")


class Import(NamedTuple):
    module: str  # with the leading dots of a relative import
    member: str  # what `from` takes from it; empty for a plain import
    alias: str

    @property
    def bound_name(self) -> str:
        return self.alias or self.member or self.module.partition(".")[0]


def imports_in(text: str) -> list[Import]:
    """Every import at any depth. Prose that looks like one is included, unless the text is just the statement."""
    found = []
    for source, names in _AT_START.findall("\n" + text):
        for name, alias in _NAME.findall(re.sub(r"#.*", "", names) if "#" in names else names):
            found.append(Import(source, name, alias) if source else Import(name, "", alias))
    return found
