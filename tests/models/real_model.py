# /// script
# requires-python = ">=3.11"
# dependencies = ["dmas-workbench[llm]", "gguf", "huggingface-hub", "ml-dtypes", "safetensors"]
# [tool.uv.sources]
# dmas-workbench = { path = "../..", editable = true }
# ///
"""A real small model, served on loopback, drives a service agent, a router and a proxy agent through paid exchanges.

    uv run tests/models/real_model.py

It needs llama.cpp's `llama-server` on PATH, and downloads 270 MB once. pytest does not collect it. The model is too
small to be right, so this checks that its choices are valid and that the money moved, and prints what it said.
"""

import asyncio
import json
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import aiohttp
import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
import tenacity
from autogen_agentchat.agents import AssistantAgent
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

import dmas

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
FEE = 1_000


def convert(source: Path, target: Path) -> None:
    """Write the published weights in llama.cpp's format."""
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((source / "tokenizer.json").read_text(encoding="utf-8"))
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, tensor in load_file(source / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp pairs the rotary dimensions differently
            tensor = tensor.reshape(-1, 2, half_head, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        stored = tensor.astype(np.float32 if tensor.ndim == 1 else np.float16)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@tenacity.retry(wait=tenacity.wait_fixed(0.5), stop=tenacity.stop_after_delay(120), reraise=True)
async def wait_until_loaded(url: str) -> None:
    async with aiohttp.request("GET", f"{url}/health", raise_for_status=True):
        pass


async def trade(url: str) -> None:
    await wait_until_loaded(url)
    model = dmas.llm.Model(NAME, base_url=f"{url}/v1", api_key="none", temperature=0, max_tokens=60, timeout=150)
    limits = dmas.Limits(handler_timeout=160)
    async with model, await dmas.World.create(limits=limits) as world:
        geographer = await world.add_service(
            "geographer", model.handler("You know geography."), description="Capitals and countries", fee=FEE
        )
        tutor = dmas.autogen.handler(lambda: AssistantAgent("tutor", model.client, system_message="Answer briefly."))
        teacher = await world.add_service("teacher", tutor, description="General knowledge", fee=FEE)
        await world.add_router("school", [geographer, teacher], selector=model.selector(), description="Facts", fee=FEE)
        alice = await world.add_proxy("alice")

        found = await alice.discover("What is the capital of France?", selector=model.selector(), stop=model.judge())
        direct = await alice.ask(teacher, "What colour is grass?")
        for exchange in [*found.exchanges, direct.exchange]:
            print(f"{exchange.agent}: {exchange.outcome}, {exchange.fee} wei, {exchange.gas:,} gas")
            print(f"    {exchange.error or exchange.reply!r}")
            assert (exchange.fee, len(exchange.transactions)) == (FEE, 3)
        assert found.visited[0] == "school" and found.answers
        print(await model.compose(alice, found))

        calls = [event for event in world.events if isinstance(event, dmas.events.ModelCall)]
        for call in calls:
            seconds = call.time - call.started
            print(f"{call.actor.name}: {call.prompt_tokens} + {call.completion_tokens} tokens, {seconds:.1f} s")
        assert all(call.completion_tokens for call in calls)
        assert {"alice", "school", found.answers[0].agent, "teacher"} <= {call.actor.name for call in calls}
        assert sum((await world.settle()).withdrawn.values()) == found.spent + FEE
    print("Passed.")


def main() -> None:
    if not (server := shutil.which("llama-server")):
        sys.exit("This needs llama-server on PATH. It comes with llama.cpp, from conda-forge or Homebrew.")
    with tempfile.TemporaryDirectory() as folder:
        convert(Path(snapshot_download(NAME, allow_patterns=FILES)), weights := Path(folder, "model.gguf"))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        flags = f"--host 127.0.0.1 --port {port} --threads 1 --threads-batch 1 --ctx-size 2048 --log-disable"
        with subprocess.Popen([server, "--model", weights, *flags.split()]) as process:
            try:
                asyncio.run(trade(f"http://127.0.0.1:{port}"))
            finally:
                process.terminate()


if __name__ == "__main__":
    main()
