"""Reads the YAML of configs, sweeps, experiments and jobs."""

from collections.abc import Mapping
from typing import Any

import yaml

from timl_dist.data.files import Location, as_path
from timl_dist.errors import InputError, require

MAX_CONFIG_BYTES = 2**20


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would keep only the last of two equal keys, and so drop a whole section without a word."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.YAMLError(f"line {key.start_mark.line + 1} has {key.value!r} again. Merge the two.")
                seen.add(key.value)
        return node


def read_yaml(path: Location) -> Mapping[str, Any]:
    file = as_path(path)
    require(file.is_file(), f"The config file {path} does not exist.")
    require(file.stat().st_size <= MAX_CONFIG_BYTES, f"{path} is over 1 MB, which is too large for a config.")
    content = parse_yaml(file.read_bytes(), path)
    require(content is not None, f"{path} is empty.")
    require(isinstance(content, Mapping), f"{path} must hold settings, such as `train: {{steps: 500}}`.")
    return content


def parse_yaml(content: str | bytes, source: object) -> Any:
    try:
        return yaml.load(content, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None
