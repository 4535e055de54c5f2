"""Which corrections have changed the numbers that some settings give."""

from collections.abc import Iterator, Mapping
from typing import Any

from airfed.beamforming.combiners import COMBINERS
from airfed.data.partitions import PARTITIONS
from airfed.experiments.experiment import DATA
from airfed.links.catalogue import LINKS
from airfed.links.radio import RadioLink
from airfed.links.scheduling import SCHEDULERS
from airfed.links.sparsifiers import SPARSIFIERS
from airfed.radio.channels import CHANNELS
from airfed.radio.port_rules import PORT_RULES
from airfed.radio.spectra import SPECTRA
from airfed.swarm.allocations import ALLOCATIONS
from airfed.training.models import MODELS
from airfed.training.server import SERVERS
from airfed.training.settings import SCHEDULES

ROLES = {
    "data": DATA,
    "partition": PARTITIONS,
    "model": MODELS,
    "schedule": SCHEDULES,
    "server": SERVERS,
    "link": LINKS,
    "channel": CHANNELS,
    "spectrum": SPECTRA,
    "port_rule": PORT_RULES,
    "combiner": COMBINERS,
    "scheduling": SCHEDULERS,
    "sparsify": SPARSIFIERS,
    "allocation": ALLOCATIONS,
}
"""The components that each key can hold."""


def revisions_of(si_settings: Mapping[str, Any]) -> dict[str, int]:
    """Return today's revision of each component whose revision is not 0, by its dotted key.

    It takes plain settings, so that a stored run can be judged without its data and plug-ins.
    """
    revisions = {}
    for key, table in tables_in(si_settings):
        kinds = ROLES.get(key.rpartition(".")[2])
        component = kinds.classes.get(str(table.get("kind"))) if kinds else None
        if key == "link" and not component and _is_radio(table):
            # The user's own scheme, which is built on the shared steps.
            component = RadioLink
        if component and (revision := component.revision_for(table)):
            revisions[key] = revision
    return revisions


def _is_radio(link: Mapping[str, Any]) -> bool:
    return isinstance(link.get("channel"), Mapping) and {"coherence", "port_rule"} <= link.keys()


def tables_in(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield each table below `settings`, with its dotted key."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield prefix + name, value
            yield from tables_in(value, f"{prefix}{name}.")
