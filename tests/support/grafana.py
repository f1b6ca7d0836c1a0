"""The shipped Grafana dashboard's queries, as Grafana would send them."""

import json
import re
from pathlib import Path

CONFIGS = Path(__file__).parents[2] / "configs"
# The series that only a GPU or a real vLLM gives.
FROM_HARDWARE = re.compile("warmfront_(gpu|vllm)_")


def grafana_queries():
    panels = json.loads((CONFIGS / "grafana" / "warmfront.json").read_text())["panels"]
    queries = (target["expr"] for panel in panels for target in panel["targets"])
    return [
        re.sub(r"\$__rate_interval|\$__range", "5m", query).replace("$job", "warmfront") for query in queries
    ]
