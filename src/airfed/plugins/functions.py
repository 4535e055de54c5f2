"""Plug-ins that are one function, such as a loss."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from airfed.core.component import Component, ValidationContext
from airfed.plugins.building import Draft, open_arguments
from airfed.plugins.plugin import Plugin


@dataclass(frozen=True)
class AsFunction:
    """Makes plug-ins whose `target` is called with some arguments. The table's other keys are keywords."""

    adapter: type[Plugin]
    arguments: tuple[str, ...]
    optional: int = 0
    """So many of the last arguments may be left out."""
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
        least = len(self.arguments) - self.optional
        count = open_arguments(function, keywords) if callable(function) else None
        if count is None or count > len(self.arguments):
            raise draft.refusal(f"must be a function ({', '.join(self.arguments[:least])}).")
        if keywords:
            draft.check_settings(max(least, count))
        target = functools.partial(function, **keywords) if keywords else function
        plugin = draft.finish(self.adapter, target, function if is_built else None)
        if not self.beside:
            return plugin
        ours = {key: value for key, value in settings.items() if key in offered}
        return replace(plugin, beside=self.beside.model_validate(ours, context=context))
