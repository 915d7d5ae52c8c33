"""Splits a command's leading options from the rest, and reads what SLURM's and MPI's options ask for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfmemlint.source.launch import Allocation, Word

Options = list[tuple[str, Word]]

# Most of SLURM's options take a value, so these are the ones that don't.
SLURM_SWITCHES = (
    r"-[lukKOsvQEHXZ]+|--(?:label|unbuffered|exclusive|exact|overlap|overcommit|oversubscribe|pty|verbose|quiet"
    r"|no-kill|kill-on-bad-exit|preserve-env|contiguous|(?:no-)?requeue|hold|parsable|spread-job|whole|multi-prog)"
)
_SLURM_NAMES = {"-n": "--ntasks", "-N": "--nodes", "-G": "--gpus", "--tasks-per-node": "--ntasks-per-node"}


def split_options(words: Sequence[Word], valued: str, *, joined: bool = True) -> tuple[Options, Sequence[Word]]:
    """`valued` matches the options that take a value, and `joined` allows `-n4` for `-n 4`."""
    options: Options = []
    while words and (text := words[0].text) and text.startswith("-"):
        word, words = words[0], words[1:]
        if text == "--":
            break
        name, equals, value = text.partition("=")
        if joined and text[2:] and text[1] != "-" and re.fullmatch(valued, text[:2]):
            options.append((text[:2], replace(word, text=text[2:], literal=False)))
        elif equals or not words or not re.fullmatch(valued, text):
            options.append((name, replace(word, text=value, literal=False)))
        else:
            options.append((text, words[0]))
            words = words[1:]
    return options, words


def slurm_options(options: Options) -> dict[str, Word]:
    return {_SLURM_NAMES.get(name, name): word for name, word in options}


def number(word: Word | None) -> int | None:
    return int(word.text) if word and word.text and re.fullmatch("[0-9]{1,9}", word.text) else None


def slurm_ranks(options: Mapping[str, Word]) -> int | None:
    """The tasks on one machine."""
    if "--ntasks" not in options:
        return number(options["--ntasks-per-node"]) if "--ntasks-per-node" in options else 1
    tasks, nodes = number(options["--ntasks"]), number(options.get("--nodes"))
    if tasks and (limit := number(options.get("--ntasks-per-node"))):
        return min(tasks, limit)
    if tasks and nodes:
        return -(-tasks // nodes)
    return 1 if tasks == 1 else None


def slurm_allocation(options: Mapping[str, Word]) -> Allocation | None:
    """The GPUs that one task can see."""
    for name in ("--gpus-per-task", "--gres", "--gpus-per-node", "--gpus"):
        if (word := options.get(name)) is None:
            continue
        if word.text is None:
            return Allocation(word.span, None)
        requests = word.text.split(",")
        if name == "--gres":
            requests = [found[1] or "" for item in requests if (found := re.fullmatch("(?:gres[:/])?gpu(:.*)?", item))]
        if not requests:
            continue
        request = re.fullmatch(r":?(?:([^:]*[^:\d][^:]*):?)?([0-9]{1,9})?", requests[0])
        spread = name == "--gpus" and "--nodes" in options and number(options["--nodes"]) != 1
        if not request or len(requests) > 1:
            return Allocation(word.span, None)
        return Allocation(word.span, None if spread else int(request[2] or 1), request[1])
    return None


def mpi_ranks(options: Mapping[str, Word]) -> int | None:
    """The processes on one machine."""

    def first(*names: str) -> Word | None:
        return next((options[name] for name in options if name.lstrip("-") in names), None)

    if per_node := first("npernode", "N", "ppn", "perhost"):
        return number(per_node)
    if (mapping := first("map-by")) and (found := re.match("ppr:([0-9]{1,9}):node", mapping.text or "")):
        return int(found[1])
    total = number(first("np", "n", "c", "num-proc"))
    if total != 1 and first("hostfile", "machinefile", "f", "host-discovery-script"):
        return None
    if total and total != 1 and (hosts := first("H", "host", "hosts")):
        names = (hosts.text or "").split(",")
        if slots := re.search(":([0-9]{1,9})$", names[0]):
            return min(total, int(slots[1]))
        return -(-total // len(set(names))) if hosts.text else None
    return total
