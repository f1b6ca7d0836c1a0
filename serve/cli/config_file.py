"""Reading a Ray Serve file, with the overrides of `warmfront up`."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from engine.unique_yaml import UniqueKeyLoader
from serve.cli.failure import Failure
from serve.cli.reading import read_text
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
        document = yaml.load(read_text(path), UniqueKeyLoader)
    except Failure as failure:
        raise ConfigError(str(failure)) from None
    except yaml.MarkedYAMLError as error:
        # Not PyYAML's own message, which quotes the line: it may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; indent with spaces" if "'\\t'" in (error.problem or "") else ""
        raise ConfigError(f"{path}, line {line}: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {' '.join(str(error).split())}") from None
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


def settings_from(path: Path | None) -> AppSettings:
    try:
        return read_serve_file(path or default_config()).settings()
    except ConfigError as error:
        raise Failure(str(error)) from None
