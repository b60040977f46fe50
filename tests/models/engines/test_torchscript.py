from torch import Tensor, nn

from flowgauge.models.engines import torchscript


class Inner(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return self.evaluate(x)

    def evaluate(self, x: Tensor) -> Tensor:
        return x + 1

    def decode(self, x: Tensor) -> Tensor:
        return x - 1


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Inner()

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(x)


def test_modules_compile_in_any_order():
    """As when one process saves a model of images, then one of a table, and then one of images again."""
    loaded = [torchscript.load(torchscript.dump(module)) for module in (Outer(), Inner(), Outer())]
    assert [hasattr(module, "decode") for module in loaded] == [False, True, False]
