"""Plug-ins that are one function, such as a loss."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from airfed.core.component import Component, ValidationContext
from airfed.plugins.building import Draft, open_arguments, parameters_of
from airfed.plugins.plugin import Plugin

_TARGETS_FIRST = ("y_true", "y", "target", "targets", "label", "labels")
"""As in scikit-learn and Keras."""


def argument_names(function: Any) -> list[str]:
    """Those of a module are its `forward`'s."""
    return [one.name for one in parameters_of(getattr(function, "forward", function))]


@dataclass(frozen=True)
class AsFunction:
    """Makes plug-ins whose `target` is called with some arguments. The table's other keys are keywords."""

    adapter: type[Plugin]
    arguments: tuple[str, ...]
    optional: str = ""
    """A further argument, which a function asks for by this name."""
    builds_classes: bool = True
    """Whether a class is built from the settings and its object called, as `nn.L1Loss` is."""
    beside: type[Component] | None = None
    """Settings that are airfed's, and not for the function."""

    def __call__(self, kind: Any, settings: Mapping[str, Any], context: ValidationContext) -> Plugin:
        offered = self.beside.model_fields if self.beside else {}
        draft = Draft(kind, {key: value for key, value in settings.items() if key not in offered}, context)
        is_built = self.builds_classes and isinstance(draft.given, type)
        function = draft.construct() if is_built else draft.given
        keywords = {} if is_built else draft.settings
        given = [*keywords, self.optional]
        if not callable(function) or open_arguments(function, given) > len(self.arguments):
            wanted = ", ".join(self.arguments)
            raise draft.refusal(
                f"must be a function ({wanted}). Any further arguments are keys of its table."
            )
        names = argument_names(function)
        if self.arguments[0] == "outputs" and names and names[0] in _TARGETS_FIRST:
            raise draft.refusal(
                f"takes `{names[0]}` first, but would get the model's outputs there. Call it from a function "
                "(outputs, targets) of your own."
            )
        if keywords:
            draft.check_settings(len(self.arguments) + (self.optional in names))
        target = functools.partial(function, **keywords) if keywords else function
        plugin = draft.finish(self.adapter, target, function if is_built else None)
        if not self.beside:
            return plugin
        ours = {key: value for key, value in settings.items() if key in offered}
        return replace(plugin, beside=self.beside.model_validate(ours, context=context))
