"""The supplied configs are valid, and agree with each other and with the code."""

import re

import pytest
import yaml
from ray.serve.schema import ServeDeploySchema

from serve.cli.local_ray import quiet_environment
from serve.deployments.gateway import check_exposure
from serve.settings import read_settings
from tests.support.server import ROOT

CONFIGS = ROOT / "configs"
DEPLOY = CONFIGS / "deploy"
SERVE_FILES = [
    *sorted(CONFIGS.glob("examples/*.yaml")),
    DEPLOY / "compose.serve.yaml",
    DEPLOY / "rayservice.yaml",
]


def load(path):
    return yaml.safe_load(path.read_text())


def serve_file(path):
    document = load(path)
    return yaml.safe_load(document["spec"]["serveConfigV2"]) if "spec" in document else document


def settings_of(path):
    return read_settings(serve_file(path)["applications"][0]["args"])


@pytest.mark.parametrize("path", SERVE_FILES, ids=lambda path: path.name)
def test_a_serve_file_is_valid_and_tunes_serve_as_prod_does(path):
    document = serve_file(path)
    schema = ServeDeploySchema.model_validate(document)
    check_exposure(settings_of(path), schema.http_options.host)
    assert schema.applications[0].import_path == "serve.app:build"
    assert document["controller_options"] == load(CONFIGS / "prod.yaml")["controller_options"]


@pytest.mark.parametrize("name", ["warmfront.service", "Dockerfile"])
def test_telemetry_is_off_and_ray_on_loopback_as_under_up(name, tmp_path):
    text = re.sub(r"(?m)^#.*", "", (DEPLOY / name).read_text())
    quiet = quiet_environment(tmp_path)
    wanted = {
        f"{key}={value}" for key, value in quiet.items() if re.search("USAGE|TELEMETRY|CLUSTER|HOST_IP", key)
    }
    assert len(wanted) >= 6
    assert wanted <= set(re.findall(r'[A-Z_]+=[^\s"=]+(?=[\s"])', text))
    assert "ray_bootstrap_config.yaml" in text


def test_compose_gives_the_server_every_variable_that_its_config_names():
    settings = settings_of(DEPLOY / "compose.serve.yaml")
    given = load(DEPLOY / "compose.yaml")["services"]["warmfront"]["environment"]
    assert {settings.redis.url_env, *settings.auth.key_variables().values()} <= given.keys()


def test_the_files_that_compose_mounts_exist():
    services = load(DEPLOY / "compose.yaml")["services"].values()
    sources = [volume.split(":")[0] for service in services for volume in service["volumes"]]
    assert {(DEPLOY / source).is_file() for source in sources if source.startswith(".")} == {True}


def test_the_ray_service_reserves_gpus_that_its_workers_have():
    path = DEPLOY / "rayservice.yaml"
    settings, [group] = settings_of(path), load(path)["spec"]["rayClusterConfig"]["workerGroupSpecs"]
    [worker] = group["template"]["spec"]["containers"]
    reserved = sum(model.num_gpus * model.replicas for model in settings.models) + settings.semantic.num_gpus
    assert 0 < reserved <= group["replicas"] * int(worker["resources"]["limits"]["nvidia.com/gpu"])
