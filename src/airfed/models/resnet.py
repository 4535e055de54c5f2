"""Residual networks for small images (arXiv 1512.03385)."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

Norm = Callable[[int], nn.Module]


class ResidualBlock(nn.Module):
    def __init__(self, before: int, after: int, norm: Norm) -> None:
        super().__init__()
        stride = 1 if before == after else 2
        self.conv1 = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
        self.norm1 = norm(after)
        self.conv2 = nn.Conv2d(after, after, 3, padding=1, bias=False)
        self.norm2 = norm(after)
        self.shortcut = nn.Sequential()
        if before != after:
            self.shortcut.add_module("conv", nn.Conv2d(before, after, 1, stride, bias=False))
            self.shortcut.add_module("norm", norm(after))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.norm1(self.conv1(x)).relu_()
        return (self.norm2(self.conv2(hidden)) + self.shortcut(x)).relu_()


class ResidualNetwork(nn.Module):
    def __init__(self, channels: int, widths: Sequence[int], classes: int, norm: Norm) -> None:
        """`widths` has an entry for each block. One that widens also halves the image."""
        super().__init__()
        self.conv = nn.Conv2d(channels, widths[0], 3, padding=1, bias=False)
        self.norm = norm(widths[0])
        pairs = zip([widths[0], *widths], widths, strict=False)
        self.blocks = nn.Sequential(*(ResidualBlock(before, after, norm) for before, after in pairs))
        self.head = nn.Linear(widths[-1], classes)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(self.norm(self.conv(x)).relu_()).mean(dim=(2, 3)))
