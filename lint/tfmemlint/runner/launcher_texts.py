"""What a project's launchers do with edited code, other than to start a script."""

import os
import re
from collections.abc import Iterable, Mapping

_COMMAND_START = r"(?m)(?:^|[;&|(`!{]|\b(?:if|while|until|then|do|sudo) )\s*"
_READS_COMMANDS = re.compile(
    _COMMAND_START + r"(?:(?:pgrep|pkill|ps) |jobs\b(?! +-\w*p)|(?:wait|kill|fg)\b.* [\"']?%[A-Za-z?])"
    r"|/cmdline\b|\bBASH_COMMAND\b|\$\{?_\b"
)


class LauncherTexts:
    """Each method returns a risk, or nothing if there is none."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._code = {path: re.sub(r"(?m)^\s*#.*", "", text) for path, text in texts.items()}

    def reader_of_commands(self) -> str:
        """Name a launcher that finds processes by their arguments, or shows those."""
        return self._first(_READS_COMMANDS, "may read the commands' arguments")

    def user_of(self, path: str, importers: Iterable[str]) -> str:
        """Name a launcher whose own Python imports the file, directly or not, or that rewrites its text."""
        modules = "|".join(re.escape(_module_name(each)) for each in (path, *importers))
        imports = re.compile(rf"\b(?:import|from) [\w., ]*\b(?:{modules})\b")
        rewrites = re.compile(rf"\b(?:sed|awk|perl|patch) .*\b{re.escape(os.path.basename(path))}\b")
        return self._first(imports, "has Python of its own that runs this code") or self._first(
            rewrites, "rewrites this file's text"
        )

    def _first(self, pattern: re.Pattern[str], risk: str) -> str:
        found = (path for path, code in self._code.items() if pattern.search(code))
        return next((f"{os.path.basename(path)} {risk}" for path in found), "")


def _module_name(path: str) -> str:
    return os.path.basename(path.removesuffix(".py").removesuffix(os.sep + "__init__"))
