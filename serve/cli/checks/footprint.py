"""The least memory that a model needs, from its files' sizes and its config. No weights are downloaded."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

WEIGHT_SUFFIXES = (".safetensors", ".bin")
HUB_TIMEOUT_S = 10
_BYTES_PER_VALUE = {"float32": 4, "float": 4}


@dataclass(frozen=True, slots=True)
class Footprint:
    weight_bytes: float
    kv_bytes_per_token: float  # 0 where the architecture's cache is not the plain one
    max_tokens: int


def read_footprint(arguments: dict[str, Any]) -> Footprint:
    """`arguments` are a model's `vllm` settings. Raises whatever reading a folder or the hub does."""
    config, sizes = _files(arguments["model"], arguments.get("revision"))
    config = config | (config.get("text_config") or {})
    # Some repositories hold the same weights twice, in another format or layout.
    sizes = {name: size for name, size in sizes.items() if "/" not in name and "consolidated" not in name}
    totals = (sum(size for name, size in sizes.items() if name.endswith(end)) for end in WEIGHT_SUFFIXES)
    weight_bytes: float = next(filter(None, totals), 0)
    if not weight_bytes:
        raise ValueError("it has no .safetensors or .bin files")
    value_bytes = _BYTES_PER_VALUE.get(arguments.get("dtype", ""), 2)
    if "quantization_config" not in config:
        stored_bytes = _BYTES_PER_VALUE.get(config.get("dtype") or config.get("torch_dtype") or "", 2)
        # vLLM quantises to 8 bits or to 4 as it loads; the least is what is wanted here.
        loaded_bytes = {None: value_bytes, "fp8": 1}.get(arguments.get("quantization"), 0.5)
        weight_bytes *= loaded_bytes / stored_bytes
    kv_value_bytes = 1 if str(arguments.get("kv_cache_dtype")).startswith("fp8") else value_bytes
    max_tokens = _max_tokens(arguments.get("max_model_len"), config.get("max_position_embeddings", 0))
    return Footprint(weight_bytes, _kv_values_per_token(config) * kv_value_bytes, max_tokens)


def _files(model: str, revision: str | None) -> tuple[dict[str, Any], dict[str, int]]:
    from huggingface_hub import hf_hub_download, model_info, try_to_load_from_cache

    folder = Path(model).expanduser()
    if not folder.is_dir():
        cached = try_to_load_from_cache(model, "config.json", revision=revision)
        if not (isinstance(cached, str) and any(Path(cached).parent.glob("*.safetensors"))):
            info = model_info(model, revision=revision, files_metadata=True, timeout=HUB_TIMEOUT_S)
            config = Path(hf_hub_download(model, "config.json", revision=revision))
            sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
            return json.loads(config.read_bytes()), sizes
        folder = Path(cached).parent
    sizes = {file.name: file.stat().st_size for file in folder.iterdir()}
    return json.loads((folder / "config.json").read_bytes()), sizes


def _kv_values_per_token(config: dict[str, Any]) -> int:
    slides = config.get("sliding_window") and config.get("use_sliding_window", True)
    is_hybrid = set(config.get("layer_types") or ()) - {"full_attention"}
    if slides or is_hybrid or "kv_lora_rank" in config or "num_attention_heads" not in config:
        return 0
    num_heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // num_heads
    return int(2 * config["num_hidden_layers"] * (config.get("num_key_value_heads") or num_heads) * head_size)


def _max_tokens(given: Any, trained: int) -> int:
    """vLLM reads 32k as 32,000 and 32K as 32,768. With `auto` or -1 it takes whatever fits."""
    text = str(trained if given is None else given)
    unit = {"k": 1000, "K": 1024, "m": 1000**2, "M": 1024**2}.get(text[-1])
    return 0 if text in ("auto", "-1") else int(float(text[:-1]) * unit if unit else text)
