"""The same memes through llama.cpp's server, on this machine. Its `LLAMA_ARG_` variables tune it further."""

import json
import socket
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from urllib.request import ProxyHandler, Request, build_opener

import torch

from benchmarks.speed.measuring import Timing, peak_bytes, timed
from benchmarks.speed.stock_generate import question
from m3h_local.data.images.decode import data_url, picture_of
from m3h_local.records import Meme

SIDE = 512


def reason(memes: Sequence[Meme], model: Path, projector: Path, tokens: int, slots: int) -> Timing[float]:
    """It writes as many tokens as we did. The output is a prompt's mean length, which shows tiling."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    opener, address = build_opener(ProxyHandler({})), f"http://127.0.0.1:{port}"
    options = {"model": model, "mmproj": projector, "port": port, "threads": torch.get_num_threads()}
    options |= {"parallel": slots, "ctx-size": 768 * slots, "cache-ram": 0}
    flags = [str(part) for name, value in options.items() for part in (f"--{name}", value)]

    def ask(meme: Meme) -> int:
        content = [
            {"type": "image_url", "image_url": {"url": data_url(picture_of(meme), SIDE, 90)}},
            {"type": "text", "text": question(meme)},
        ]
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": tokens}
        body |= {"temperature": 0, "top_k": 1, "ignore_eos": True, "cache_prompt": False}
        with opener.open(Request(f"{address}/v1/chat/completions", json.dumps(body).encode())) as reply:
            usage = json.load(reply)["usage"]
        if usage["completion_tokens"] != tokens:
            raise SystemExit(f"llama-server wrote {usage['completion_tokens']} tokens, and not {tokens}.")
        return int(usage["prompt_tokens"])

    def ask_all() -> float:
        with ThreadPoolExecutor(slots) as pool:
            return fmean(pool.map(ask, memes))

    with subprocess.Popen(["llama-server", *flags, "--log-disable"]) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), opener.open(f"{address}/health"):
                    break
                time.sleep(0.5)
            else:
                raise SystemExit("llama-server did not start. Check the two GGUF files.")
            return replace(timed(ask_all, len(memes), 1), peak_bytes=peak_bytes(server.pid))
        finally:
            server.terminate()
