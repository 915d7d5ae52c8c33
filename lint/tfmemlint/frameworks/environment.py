"""`os.environ`, `sys.argv` and `sys.path`, as the launcher leaves them and the program changes them."""

import operator
import os
from typing import TYPE_CHECKING

from tfmemlint.analysis.conditions import may_be_absent, present
from tfmemlint.analysis.events import Call
from tfmemlint.analysis.symbols import compute, literal, negate
from tfmemlint.analysis.values import (
    ABSENT,
    ALWAYS,
    NONE,
    TRUE,
    Const,
    Dict,
    Flag,
    Items,
    Obj,
    Seq,
    Unknown,
    Value,
)
from tfmemlint.analysis.walk.methods import update
from tfmemlint.frameworks.handlers import handles, singleton
from tfmemlint.source.launch import Word
from tfmemlint.source.outline import Piece

if TYPE_CHECKING:
    from tfmemlint.analysis.walk.interpreter import Interpreter


def word_value(word: Word) -> Value:
    if word.text is None:
        return Unknown("the launcher computes it")
    text = Const(word.text, word)
    return Flag(f"${min(word.inherits)}", text, None) if word.inherits else text


@singleton("os.environ")
def _environ(machine: "Interpreter") -> Value:
    environ = Obj("environ")
    environ.attrs.born = ALWAYS
    if launch := machine.trace.launch:
        environ.attrs.update({name: word_value(word) for name, word in launch.environment.items()})
    return environ


def environ_of(machine: "Interpreter") -> Obj:
    environ = machine.external("os.environ")
    assert isinstance(environ, Obj)
    return environ


def _variable(machine: "Interpreter", name: Value, default: Value | None) -> Value:
    """A variable that the program has not set is a flag, named with a `$`."""
    environ, key = environ_of(machine), literal(name)
    if not isinstance(key, str):
        return Unknown("it comes from the environment")
    value = machine.narrowed(environ.attrs.get(key, ABSENT))
    if not may_be_absent(value):
        return value
    place = (key, default.key if default else None)
    return present(value, environ.parts.setdefault(place, Flag(f"${key}", default, None)))


@handles("environ.__getitem__", "environ.get", "os.getenv")
def _get(machine: "Interpreter", call: Call) -> Value | None:
    default = None if call.method == "__getitem__" else call.argument("default", 1) or NONE
    return _variable(machine, call.args[0], default) if call.args else None


@handles("environ.__contains__")
def _contains(machine: "Interpreter", call: Call) -> Value | None:
    value = _variable(machine, call.args[0], NONE)
    return TRUE if isinstance(value, Const) else negate(compute(operator.eq, value, NONE))


@handles("environ.setdefault")
def _set_default(machine: "Interpreter", call: Call) -> Value | None:
    if len(call.args) != 2:
        return None
    value = _variable(machine, *call.args)
    machine.set_item(environ_of(machine), call.args[0], value, call.site)
    return value


@handles("os.putenv", "os.unsetenv", "environ.pop")
def _put(machine: "Interpreter", call: Call) -> Value | None:
    if call.args:
        value = call.args[-1] if call.name == "os.putenv" else ABSENT
        machine.set_item(environ_of(machine), call.args[0], value, call.site)
    return None


@handles("environ.update")
def _update(machine: "Interpreter", call: Call) -> Value | None:
    update(machine, changes := Dict(), call)
    for key, value in [*changes.pairs(), *([(Unknown(), Unknown())] if changes.open else ())]:
        machine.set_item(environ_of(machine), key, value, call.site)
    return NONE


@handles("environ.copy")
def copy_of_environment(machine: "Interpreter", call: Call) -> Value | None:
    return Dict([*environ_of(machine).attrs.items(), (Dict.OPEN, environ_of(machine))])


def keras_is_foreign(machine: "Interpreter") -> bool:
    return literal(environ_of(machine).attrs.get("KERAS_BACKEND")) not in (None, "tensorflow")


def run_magic(machine: "Interpreter", piece: Piece) -> None:
    site = machine.site(piece.fragment.statements[0])
    if piece.word:
        machine.set_item(environ_of(machine), Const(piece.name), word_value(piece.word), site)
    else:
        machine.call(machine.external("os.system"), site, (Const(piece.name),))


@singleton("sys.argv")
def _argv(machine: "Interpreter") -> Value:
    launch = machine.trace.launch
    if not launch:
        return Unknown("it is given at launch")
    values = (Const(launch.script), *map(word_value, launch.arguments))
    if not launch.more_arguments:
        return Seq(Items(values))
    argv = Unknown("it is given at launch")
    argv.attrs.update(enumerate(values))
    return argv


@handles("sys.path.append", "sys.path.insert", "site.addsitedir", quiet=True)
def _extend_path(machine: "Interpreter", call: Call) -> Value | None:
    folder = literal(call.args[-1]) if call.args else None
    # An empty entry stands for a folder that we can't tell.
    machine.search_path.append(
        os.path.normpath(os.path.join(working_folder(machine), folder)) if isinstance(folder, str) else ""
    )
    return NONE


def working_folder(machine: "Interpreter") -> str:
    return machine.trace.launch.folder if machine.trace.launch else os.path.dirname(machine.trace.path)
