"""The settings of one run."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from airfed.algorithms.settings import Training
from airfed.core.component import OFF_IF_FALSY, OR_NONE, Component, Count, Positive, Seed, off_as
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.data.dataset import Data
from airfed.data.image_folders import ImageFolder
from airfed.data.images import Cifar10, FashionMnist, Mnist, Mnist5k
from airfed.data.leaf import Leaf
from airfed.data.npz import Npz
from airfed.data.sources import Arrays, UserData
from airfed.data.tables import Table
from airfed.links.attacks import AnyAttack
from airfed.links.base import Link, traits_of
from airfed.links.contract import TAKEN_NAMES
from airfed.links.privacy import Privacy
from airfed.links.schedulers import Counted
from airfed.models.catalogue import MODELS, LeNet, Model
from airfed.networks.catalogue import NETWORKS, Network, listens_at_the_server, unused_in
from airfed.networks.star import Star
from airfed.schemes.catalogue import LINKS
from airfed.schemes.swarm import SwarmLink
from airfed.schemes.unused import Unused, unused_settings
from airfed.training.metrics import METRICS, Metric

DATA = Kinds(
    "data set",
    Mnist,
    Mnist5k,
    FashionMnist,
    Cifar10,
    Table,
    Npz,
    Leaf,
    ImageFolder,
    Arrays,
    plugin=UserData.make,
)


class Experiment(Component):
    """One model, trained on one data set over one link."""

    rounds: Annotated[Count, Field(le=1_000_000)] = 100
    """Rounds T of training. Raising it continues a stored run."""
    seed: Seed = 0
    """Sets the partition, the initial weights, the batches, the channel and the noise."""
    evaluate_every: Count = 1
    """Rounds between evaluations. The last round is always evaluated."""
    target: Annotated[Positive | None, OR_NONE] = None
    """The accuracy, such as 0.9, to which the rounds, the time and the energy are counted. In regression it
    is a loss gap, or else a loss. It stops no run, and changing it trains nothing anew."""
    data: Annotated[Data, DATA]
    """The data set, and how the devices share it."""
    model: Annotated[Model, MODELS] = LeNet()
    """The model that is trained."""
    training: Training = Training()
    """What each device does in a round."""
    metrics: Annotated[tuple[Annotated[Metric, METRICS], ...], OFF_IF_FALSY] = ()
    """What is measured in each evaluated round, beside the accuracy and the loss."""
    link: Annotated[Link, LINKS]
    """What carries the updates to the server."""
    network: Annotated[Network, NETWORKS, off_as(Star)] = Star()
    """Who talks to whom in a round, and when."""
    privacy: Annotated[Privacy | None, OR_NONE] = None
    """Clips the updates and sends them at a public scale, so that the run has an ε."""
    attack: Annotated[AnyAttack | None, OR_NONE] = None
    """What some devices send in place of their true updates."""

    @model_validator(mode="after")
    def _check_link(self) -> Self:
        traits = traits_of(self.link)
        if traits.radio and self.data.devices:
            self.link.check(self.data.devices)  # type: ignore[attr-defined]
        path_loss = traits.radio.settings.path_loss if traits.radio else None
        if path_loss and listens_at_the_server(self.network):
            path_loss.check_server()
        if self.training.algorithm.needs_rows and not traits.keeps_rows:
            raise SettingError(
                "training.algorithm",
                'needs each device\'s own message, but this link delivers only their sum. Use "digital", '
                '"ideal" or "swarm". A link of your own that returns `rows` declares keeps_rows = True.',
            )
        return self

    @model_validator(mode="after")
    def _check_aggregator(self) -> Self:
        if not self.training.robust_aggregator:
            return self
        traits = traits_of(self.link)
        if not (traits.keeps_rows or traits.groups):
            raise SettingError(
                "training.aggregator",
                "needs single updates, but this link delivers only their sum. Set link.groups to well over "
                'twice the attackers, for a sum from each group, or use "digital", "ideal" or "swarm".',
            )
        if self.training.algorithm.needs_fresh_messages:
            raise SettingError(
                "training.aggregator",
                "does not suit this algorithm, whose server keeps the mean of all devices' state, with that "
                'of any attacker. Use "fedavg" or "fednova".',
            )
        if self.training.algorithm.needs_rows:
            raise SettingError(
                "training.aggregator",
                "has no effect, since this algorithm takes the single updates. Remove it.",
            )
        if isinstance(self.link, SwarmLink) and not self.link.is_default("aggregation"):
            raise SettingError("link.aggregation", "has no effect beside training.aggregator. Remove it.")
        return self

    @model_validator(mode="after")
    def _check_metric_names(self) -> Self:
        names = [metric.name for metric in self.metrics]
        for metric, name in zip(self.metrics, names, strict=True):
            is_taken = name in TAKEN_NAMES or name.startswith("total_") or names.count(name) > 1
            if is_taken or not name.isidentifier() or (name in METRICS.classes and name != metric.kind):
                cause = "is taken" if name.isidentifier() else "has other signs than letters, digits and _"
                raise SettingError(
                    "metrics",
                    f'has the name "{name}", which {cause}. Give another, as in '
                    '{ kind = "mine:score", name = "my_score" }.',
                )
        return self

    def unused_settings(self) -> list[Unused]:
        """Return the links' settings that differ from their defaults, and yet have no effect."""
        participants = None
        traits = traits_of(self.link)
        if isinstance(traits.scheduling, Counted) or traits.has_groups:
            devices = self.data.devices or len(self.data.load().shares or ())
            participants = self.training.count_participants(devices) if devices else None
        return [*unused_settings(self.link, participants), *unused_in(self.network, self.link)]
