"""Overload and failover, against servers that this command starts on loopback."""

import io
import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import httpx
import numpy as np
import skimage.data
import typer
from PIL import Image

from benchmarks.processes import Gateway, Triton, answers, free_port, wait_for
from benchmarks.report import print_table

PHOTOS = 12  # more than the small cache below holds
CACHE_MB = 32


def main(scenario: Literal["overload", "failover"], seconds: int = 120, models: Path | None = None) -> None:
    files = []
    for number in range(PHOTOS):
        Image.fromarray(np.roll(skimage.data.coffee(), 7 * number, 1)).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    if scenario == "overload":
        overload(files, seconds, models)
    else:
        failover(files, models)


def overload(files: list[bytes], seconds: int, models: Path | None) -> None:
    """Default requests at ten times the rate that one caller alone gets, whatever the replies."""
    with Gateway(models=models, cache_mb=CACHE_MB) as gateway, httpx.Client(base_url=gateway.url, timeout=180) as http:

        def send(number: int) -> tuple[httpx.Response, float]:
            return http.post("/v1/segment", files={"image": files[number % PHOTOS]}), time.perf_counter()

        send(-1)
        start = time.perf_counter()
        right = [send(number)[0].content for number in range(PHOTOS)]
        capacity = PHOTOS / (time.perf_counter() - start)
        calls, probes, memory, start = [], [], [], time.perf_counter()
        with ThreadPoolExecutor(64) as pool:
            for number in range(int(10 * capacity * seconds)):
                time.sleep(max(0, start + number / (10 * capacity) - time.perf_counter()))
                calls.append(pool.submit(send, number))
                if number % 20 == 0:
                    probes.append(http.get("/readyz").raise_for_status().elapsed.total_seconds())
                    memory.append(gateway.resident_mib)
        replies = [call.result() for call in calls]
        hits = gateway.metric("cache_lookups_total", result="hit")
    wrong = sum(reply.status_code == 200 and reply.content != right[n % PHOTOS] for n, (reply, _) in enumerate(replies))
    goodput = sum(reply.status_code == 200 and at < start + seconds for reply, at in replies) / seconds
    rows = [
        ("Capacity, requests a second", f"{capacity:.2f}"),
        ("Replies", dict(Counter(reply.status_code for reply, _ in replies))),
        ("Wrong answers", wrong),
        ("Cache hits", int(hits)),
        ("Goodput over capacity", f"{goodput / capacity:.2f}"),
        ("Slowest probe, ms", 1000 * max(probes)),
        ("Resident MiB in each quarter", [round(np.mean(part)) for part in np.array_split(memory, 4)]),
    ]
    print_table(["Overload", ""], rows)


def failover(files: list[bytes], models: Path | None) -> None:
    """Three callers; a second Triton joins, the first is killed, then the second, and one starts again."""
    ports, statuses, running = [free_port(), free_port()], Counter[int](), True
    fields = {"prior": "dino", "samples": "8", "quality": "fast"}
    with (
        Gateway("/healthz", triton=",".join(f"127.0.0.1:{port}" for port in ports)) as gateway,
        ThreadPoolExecutor() as pool,
    ):
        http = httpx.Client(base_url=gateway.url, timeout=60)

        def send(file: bytes) -> httpx.Response:
            return http.post("/v1/segment", data=fields, files={"image": file})

        def load(offset: int) -> None:
            for file in itertools.takewhile(lambda _: running, itertools.cycle(files[offset::3])):
                statuses[send(file).status_code] += 1

        def calls_to(server: Triton) -> float:
            lines = httpx.get(f"http://127.0.0.1:{server.metrics_port}/metrics").text.splitlines()
            return sum(float(line.split()[-1]) for line in lines if line.startswith("nv_inference_request_success"))

        with Triton(port=ports[0], models=models) as first:
            wait_for(lambda: answers(f"{gateway.url}/readyz"))
            callers = [pool.submit(load, offset) for offset in range(3)]
            with Triton(port=ports[1], models=models) as second:
                try:
                    second.ready()
                    start = time.perf_counter()
                    wait_for(lambda: gateway.metric("replicas_ready") == 2)
                    joined, before = time.perf_counter() - start, np.array([calls_to(first), calls_to(second)])
                    time.sleep(8)
                    calls = np.array([calls_to(first), calls_to(second)]) - before
                    first.kill()
                    time.sleep(4)
                finally:
                    running = False
                for caller in callers:
                    caller.result()
                second.kill()
        refusal = send(files[0])
        with Triton(port=ports[0], models=models).ready():
            start = time.perf_counter()
            wait_for(lambda: send(files[0]).status_code == 200)
            recovered = time.perf_counter() - start
    rows = [
        ("Replies under load", dict(statuses)),
        ("Seconds until a new Triton gets work", joined),
        ("Its share of the calls", f"{calls[1] / calls.sum():.2f}"),
        ("With none left", f"{refusal.status_code} in {1000 * refusal.elapsed.total_seconds():.0f} ms"),
        ("Seconds from a Triton's return to an answer", recovered),
    ]
    print_table(["Failover", ""], rows)


if __name__ == "__main__":
    typer.run(main)
