"""What a network knows before the run, and the refusals that the built-in ones share."""

from typing import Any, NamedTuple

from airfed.algorithms.fedavg import FedAvg
from airfed.algorithms.settings import Training
from airfed.core.errors import SettingError
from airfed.links.base import Traits, traits_of
from airfed.plugins.plugin import unwrap


class NetworkFacts(NamedTuple):
    """What holds for all rounds of a run. A network's `plan` gets it.

    Example:
        >>> import airfed
        >>> class Pairs:
        ...     def plan(self, facts):
        ...         facts.refuse("link.battery", reason="pairs must stay whole")
        ...         if facts.devices % 2:
        ...             raise airfed.InputError("Pairs need an even number of devices.")
        ...         return self
        ...
        ...     def advance(self, parts, model, round_):
        ...         return model
        >>> airfed.run("quickstart", {"network": Pairs, "data.devices": 5})
        Traceback (most recent call last):
        airfed.core.errors.InputError: ...Pairs need an even number of devices.
    """

    devices: int
    """How many there are."""
    rounds: int
    """How many the run is to have."""
    seed: int
    """The run's."""
    link: Any
    """The experiment's link, with its settings."""
    training: Training
    """The experiment's table `training`."""
    buffer_values: int
    """How many values the model has beside its parameters, such as BatchNorm's statistics."""
    attack: Any = None
    """The experiment's table `attack`, if any device attacks."""
    privacy: Any = None
    """The experiment's table `privacy`, if it has one."""

    def refuse(self, *keys: str, reason: str) -> None:
        """Refuse the experiment if it uses one of these settings.

        Args:
            keys: Such as "link.deadline" or "training.server".
            reason: It goes on from "since".
        """
        for key in keys:
            table, name = key.split(".")
            if self._is_set_on_link(name) if table == "link" else not self.training.is_default(name):
                raise SettingError(key, f"does not suit this network, since {reason}. Remove it.")

    def _is_set_on_link(self, name: str) -> bool:
        traits = traits_of(self.link)
        known = traits._asdict() | traits.hardware._asdict()
        if name in known:
            return known[name] is not None
        return traits.radio is not None and not traits.radio.settings.is_default(name)


def require_undesigned_link(facts: NetworkFacts) -> Traits:
    if not hasattr(unwrap(facts.link), "aggregate"):
        raise SettingError("link", 'is designed for one server and its rounds. It needs network = "star".')
    return traits_of(facts.link)


def refuse_buffers(facts: NetworkFacts) -> None:
    if facts.buffer_values:
        raise SettingError(
            "model",
            "has buffers, such as BatchNorm's statistics, which only one server can average in each round, "
            'on a band of its own. Use GroupNorm (a ResNet\'s norm = "group"), or list '
            "them in training.personal.",
        )


def own_methods(algorithm: Any, *names: str) -> list[str]:
    """Return those of FedAvg's methods that an algorithm has replaced."""
    cls = type(unwrap(algorithm))
    return [name for name in names if getattr(cls, name, None) not in (None, getattr(FedAvg, name))]
