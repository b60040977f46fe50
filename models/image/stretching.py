"""A quicker way for a backbone to stretch its grid of position vectors, which it does in every call."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn.functional import interpolate
from torch.overrides import TorchFunctionMode


class StretchByProducts(TorchFunctionMode):
    """Within it, bicubic interpolation is a matrix product along each axis, with the same result.

    An engine's own goes through hundreds of planes one by one, which took a tenth of DINOv2's time.
    """

    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if (
            function is not interpolate
            or options["mode"] != "bicubic"
            or not isinstance(options["size"], tuple | list)
        ):
            return function(*args, **options)

        def stretching(line: Tensor, size: int) -> Tensor:
            # Made from the planes, because a trace would record the device of a new tensor.
            places = (line * 0 + 1).cumsum(0)
            identity = (places[:, None] == places).type_as(line)[None, None]
            return interpolate(identity, **options | {"size": (size, line.size(0))})[0, 0]

        planes, (rows, columns) = args[0], options["size"]
        return stretching(planes[0, 0, :, 0], rows) @ planes @ stretching(planes[0, 0, 0], columns).t()
