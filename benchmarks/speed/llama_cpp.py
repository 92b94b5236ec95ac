"""The same questions through llama.cpp's server, on this machine."""

import json
import socket
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import torch

from benchmarks.speed.measuring import Timing, peak_bytes, timed
from benchmarks.stock_reasoning import question
from m3h_local.data.images.decode import data_url, picture_of
from m3h_local.records import Meme

MEMES = 8
SIDE = 512


def reason(memes: Sequence[Meme], model: Path, projector: Path, tokens: int) -> Timing[None]:
    """All at once, untiled, and with as many tokens as we wrote."""
    memes = memes[:MEMES]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    opener, address = build_opener(ProxyHandler({})), f"http://127.0.0.1:{port}"
    options = {"model": model, "mmproj": projector, "port": port, "threads": torch.get_num_threads()}
    options |= {"parallel": len(memes), "ctx-size": 1024 * len(memes), "cache-ram": 0}
    flags = [str(part) for name, value in options.items() for part in (f"--{name}", value)]

    def ask(meme: Meme) -> None:
        content = [
            {"type": "image_url", "image_url": {"url": data_url(picture_of(meme), SIDE, 90)}},
            {"type": "text", "text": question(meme)},
        ]
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": tokens}
        body |= {"temperature": 0, "ignore_eos": True, "cache_prompt": False}
        opener.open(Request(f"{address}/v1/chat/completions", json.dumps(body).encode())).close()

    def ask_all() -> None:
        with ThreadPoolExecutor(len(memes)) as pool:
            list(pool.map(ask, memes))

    with subprocess.Popen(["llama-server", *flags, "--log-disable"]) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), opener.open(f"{address}/health"):
                    return replace(timed(ask_all, len(memes)), peak_bytes=peak_bytes(server.pid))
                time.sleep(0.5)
            raise SystemExit("llama-server did not start. Check the two GGUF files.")
        finally:
            server.terminate()
