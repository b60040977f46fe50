"""A scorer's modules take their buffers as arguments, so its `state_dict()` is enough to rebuild it."""

from torch import Tensor


def tensors_of(state: dict[str, Tensor], module: str) -> dict[str, Tensor]:
    """The buffers of one module, by their own names."""
    places = {key: key.rpartition(".") for key in state}
    return {name: state[key] for key, (owner, _, name) in places.items() if owner == module}
