"""The kinds of file that a check reads, told apart by name."""

import os
from typing import Literal

Kind = Literal["python", "notebook", "launcher", "config"]

KINDS: dict[str, Kind] = {
    ".py": "python",
    ".ipynb": "notebook",
    **dict.fromkeys((".sh", ".bash", ".slurm", ".sbatch"), "launcher"),
    **dict.fromkeys((".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf"), "config"),
}


def kind_of(path: str) -> Kind | None:
    return KINDS.get(os.path.splitext(path)[1].lower())
