"""A model and a data set of your own: `airfed run examples/model.toml`."""

from sklearn.datasets import load_digits
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()),
            *(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)),
        )

    def forward(self, x):
        return (x + self.body(x)).relu()


def resnet(width=16):
    stem = nn.Conv2d(1, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()
    head = nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * width, 10)
    return nn.Sequential(*stem, Block(width), Block(width), *head)


def digits():
    """The 8×8 digits that come with scikit-learn. A fifth of them is held out for testing."""
    data = load_digits()
    return data.images[:, None] / 16, data.target
