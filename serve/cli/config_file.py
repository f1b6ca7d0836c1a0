"""Reading a Ray Serve file, with the overrides of `warmfront up`."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from serve.settings import AppSettings, ConfigError, read_settings

IMPORT_PATH = "serve.app:build"


@dataclass
class ServeFile:
    document: dict[str, Any]
    application: dict[str, Any]

    @property
    def args(self) -> dict[str, Any]:
        args: dict[str, Any] = self.application.setdefault("args", {})
        return args

    def settings(self) -> AppSettings:
        return read_settings(self.args)


def default_config() -> Path:
    """A wheel carries its own copy of `configs/dev.yaml`."""
    packaged = Path(str(files("serve"))) / "dev.yaml"
    return packaged if packaged.exists() else packaged.parents[1] / "configs" / "dev.yaml"


def read_serve_file(path: Path) -> ServeFile:
    try:
        document = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"{path}: {error}") from None
    applications = document.get("applications") if isinstance(document, dict) else None
    ours = [
        application
        for application in (applications if isinstance(applications, list) else [])
        if isinstance(application, dict) and application.get("import_path") == IMPORT_PATH
    ]
    if len(ours) != 1 or not isinstance(ours[0].get("args"), dict):
        raise ConfigError(
            f"{path}: `applications` needs one entry with `import_path: {IMPORT_PATH}` and `args`"
        )
    return ServeFile(document, ours[0])
