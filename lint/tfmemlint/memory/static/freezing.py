"""Which models and layers have `trainable` switched off."""

from dataclasses import dataclass, field

from tfmemlint.analysis.events import Event, Store
from tfmemlint.analysis.flow import is_kind, made_by
from tfmemlint.analysis.symbols import assumed, assumed_int
from tfmemlint.analysis.trace import Trace
from tfmemlint.analysis.values import Opaque, Seq, Slice, Unknown, Value, is_none, options


@dataclass
class Frozen:
    whole: set[Value] = field(default_factory=set)  # also those of which an unknown part is
    leading: dict[Value, set[int]] = field(default_factory=dict)  # each `n` of an application's frozen `layers[:n]`


def frozen_at(trace: Trace, event: Event) -> Frozen | None:
    """None where it could be anything."""
    frozen = Frozen()
    for store in trace.stores:
        if store.key != "trainable" or not store.precedes(event) or not store.by_default:
            continue
        if assumed(store.value) is not True:
            if not all(_freeze(trace, store, target, frozen) for target in options(store.target)):
                return None
        elif store.dominates(event):
            frozen.whole.discard(store.target)
            frozen.leading.pop(store.target, None)
    return frozen


def _freeze(trace: Trace, store: Store, target: Value, frozen: Frozen) -> bool:
    if not (owner := _owner(target)):
        return False
    made, cut = made_by(owner), _positions(target, owner)
    if made and cut and made.name.startswith("keras.applications.") and cut.stop is not None:
        frozen.leading.setdefault(owner, set()).add(cut.stop)
    elif cut and (layers := _stacked(trace, owner, store)):
        frozen.whole.update(layers[cut])
    else:
        frozen.whole.add(owner)
    return True


def _owner(part: Value | None) -> Value | None:
    """The model that `model.layers[3]` or `model.get_layer(...)` is part of."""
    while isinstance(part, Opaque):
        made = made_by(part)
        if is_kind(part, "model", "layer") and not (made and made.method == "get_layer"):
            return part
        sources = part.sources if isinstance(part, Unknown) else ()
        part = part.parent or (made and made.receiver) or (sources[0] if len(sources) == 1 else None)
    return None


def _positions(part: Value | None, model: Value) -> slice | None:
    """The stretch of `model.layers` that a part is taken from."""
    while isinstance(part, Opaque) and isinstance(listed := part.parent, Opaque):
        if listed.parent is model and listed.member == "layers" and isinstance(key := part.member, Value):
            if isinstance(key, Slice):
                start, stop = assumed_int(key.start), assumed_int(key.stop)
                return slice(start, stop) if is_none(key.step) else None
            # In a loop over all layers, the first pass has the index 0 and the later ones none.
            return None if (index := assumed_int(key)) is None else slice(index, index + 1 or None)
        part = listed
    return None


def _stacked(trace: Trace, model: Value, event: Event) -> list[Value]:
    """The `layers` of a Sequential model, if each is known."""
    made = made_by(model)
    if not made or made.name != "keras.Sequential":
        return []
    listed = made.argument("layers")
    adds = [call for call in trace.calls("model.add") if call.receiver is model and call.precedes(event)]
    sure = all(
        call.accompanies(event) and all(each.number is not None for each in call.context.passes) for call in adds
    )
    if not sure or not (is_none(listed) or (isinstance(listed, Seq) and not listed.items.open)):
        return []
    given = [*(listed.items.values if isinstance(listed, Seq) else ()), *(call.argument("layer") for call in adds)]
    layers = [layer for layer in given if layer and not _is_input(layer)]
    return layers if all(is_kind(layer, "layer", "model") for layer in layers) else []


def _is_input(layer: Value) -> bool:
    made = made_by(layer)
    return made is not None and made.name in ("keras.Input", "keras.layers.InputLayer")
