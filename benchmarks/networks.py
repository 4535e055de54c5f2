"""Networks as users write them."""

import functools
import itertools

import torch
from torch import nn
from torch.nn import functional as F


class LeNet(nn.Module):
    """The layers of the built-in one."""

    def __init__(self):
        super().__init__()
        self.conv1, self.conv2, self.conv3 = nn.Conv2d(1, 6, 5), nn.Conv2d(6, 16, 5), nn.Conv2d(16, 120, 4)
        self.fc1, self.fc2 = nn.Linear(120, 84), nn.Linear(84, 10)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        x = F.relu(self.conv3(x)).view(x.size(0), -1)
        return self.fc2(F.relu(self.fc1(x)))


class SmallDropout(nn.Module):
    """21,840 parameters. Each convolution is pooled."""

    def __init__(self):
        super().__init__()
        self.conv1, self.conv2, self.drop = nn.Conv2d(1, 10, 5), nn.Conv2d(10, 20, 5), nn.Dropout2d()
        self.fc1, self.fc2 = nn.Linear(320, 50), nn.Linear(50, 10)

    def forward(self, x):
        x = F.relu(F.max_pool2d(self.conv1(x), 2))
        x = F.relu(F.max_pool2d(self.drop(self.conv2(x)), 2))
        x = F.dropout(F.relu(self.fc1(x.flatten(1))), training=self.training)
        return F.log_softmax(self.fc2(x), dim=1)


class WideDropout(nn.Module):
    """1.2 million parameters. The first convolution is not pooled."""

    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 32, 3), nn.Conv2d(32, 64, 3)
        self.fc1, self.fc2 = nn.Linear(9216, 128), nn.Linear(128, 10)
        self.drop1, self.drop2 = nn.Dropout(0.25), nn.Dropout(0.5)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv2(F.relu(self.conv1(x)))), 2)
        x = torch.flatten(self.drop1(x), 1)
        return self.fc2(self.drop2(F.relu(self.fc1(x))))


class Block(nn.Module):
    def __init__(self, before, after, norm):
        super().__init__()
        stride = 1 if before == after else 2
        self.first, self.first_norm = nn.Conv2d(before, after, 3, stride, 1, bias=False), norm(after)
        self.second, self.second_norm = nn.Conv2d(after, after, 3, 1, 1, bias=False), norm(after)
        self.skip = nn.Identity()
        if stride > 1:
            self.skip = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), norm(after))

    def forward(self, x):
        return F.relu(self.second_norm(self.second(F.relu(self.first_norm(self.first(x))))) + self.skip(x))


def _resnet(widths, norm):
    blocks = [Block(*pair, norm) for pair in itertools.pairwise([widths[0], *widths])]
    stem = nn.Conv2d(3, widths[0], 3, 1, 1, bias=False), norm(widths[0]), nn.ReLU()
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10))


def small_resnet(norm):
    """ResNet-8, with 78,042 parameters."""
    return _resnet([16, 32, 64], nn.BatchNorm2d if norm == "batch" else functools.partial(nn.GroupNorm, 2))


def resnet18():
    """He et al. (2016), with the usual stem for 32×32 images."""
    return _resnet([64, 64, 128, 128, 256, 256, 512, 512], nn.BatchNorm2d)


class Encoder(nn.Module):
    """Two layers of a transformer, with dropout."""

    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(500, 64), nn.Linear(64, 10)
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(2))
        )

    def forward(self, x):
        return self.head(self.layers(self.words(x)).mean(1))
