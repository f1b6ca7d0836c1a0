"""Joining the metrics of many processes into one page, each sample labelled with where it came from."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

Source = tuple[Mapping[str, str], str]  # labels to add, and Prometheus text


class Joined:
    def __init__(self, sources: Iterable[Source]) -> None:
        self._families: dict[str, Metric] = {}
        for labels, text in sources:
            with suppress(ValueError):  # An upstream's page may be anything.
                for family in text_string_to_metric_families(text):
                    self._add(family, labels)

    def collect(self) -> Iterable[Metric]:
        return self._families.values()

    def page(self) -> bytes:
        return generate_latest(self)

    def _add(self, family: Metric, labels: Mapping[str, str]) -> None:
        if not family.name.startswith(("warmfront_", "vllm:")) or family.name.endswith("_created"):
            return
        name = _ours(family.name)
        joined = self._families.setdefault(name, Metric(name, family.documentation, family.type))
        for sample in family.samples:
            joined.add_sample(_ours(sample.name), {**sample.labels, **labels}, sample.value)


def _ours(name: str) -> str:
    return name.replace("vllm:", "warmfront_vllm_", 1)
