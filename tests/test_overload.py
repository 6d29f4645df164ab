"""Queues, keys and shutdown, on a gateway with room for one running and two waiting requests."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from benchmarks.processes import Gateway, wait_for
from hypothesis import given
from hypothesis import strategies as st

from segserve import Client
from segserve.errors import Overloaded, Unauthorized
from segserve.gateway.admission import Lane
from support import CUP, QUICK, fresh_photo, post, run_cli

KEY, OTHER_KEY = "first-secret", "second-secret"
CLICK = {"prompts": [{"box": CUP}], "quality": "fast"}


@pytest.fixture(scope="module", params=["embedded", "triton"])
def small(request, models):
    where = {"triton": request.getfixturevalue("triton").address} if request.param == "triton" else {"models": models}
    limits = {"concurrency": 1, "max_queue": 2, "max_upload_mb": 1, "upload_timeout_s": 3}
    with Gateway(api_keys=f"{KEY}, {OTHER_KEY}", cors_origins="https://app.example", **limits, **where) as gateway:
        yield gateway


def session(gateway, key=KEY):
    return httpx.Client(base_url=gateway.url, headers={"Authorization": f"Bearer {key}"}, timeout=60)


def send_and_hold(gateway, body_share=1.0, **fields):
    """Start a request that takes minutes, and return its open socket."""
    with session(gateway) as http:
        form = {"prior": "grid", "samples": "4096"} | fields
        request = http.build_request("POST", "/v1/segment", data=form, files={"image": fresh_photo()})
    body, head = request.read(), "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=30)
    connection.sendall(f"POST /v1/segment HTTP/1.1\r\n{head}\r\n".encode() + body[: int(len(body) * body_share)])
    return connection


def work(gateway):
    return gateway.metric("in_flight_requests"), gateway.metric("queued_requests")


def test_a_full_queue_refuses_but_clicks_pass_and_left_work_is_dropped(small, coffee):
    with session(small) as http:
        image_id = post(http, "prompt", coffee, **CLICK).json()["image"]["id"]
        callers = [send_and_hold(small) for _ in range(3)]
        wait_for(lambda: work(small) == (1, 2))
        with send_and_hold(small, body_share=0) as refused:  # before any of its upload
            head = refused.recv(4096).lower()
        assert b" 429 " in head
        assert b"retry-after: " in head
        assert post(http, "prompt", image_id=image_id, **CLICK).status_code == 200
        with pytest.raises(Overloaded):
            Client(small.url, KEY, retries=0).segment(coffee)
        assert work(small) == (1, 2)

        with ThreadPoolExecutor() as pool:
            refusals = small.metric("refusals_total", reason="overloaded")
            patient = pool.submit(Client(small.url, KEY).segment, coffee, **QUICK)
            wait_for(lambda: small.metric("refusals_total", reason="overloaded") > refusals)
            for caller in callers:
                caller.close()
            assert patient.result().masks
        assert work(small) == (0, 0)
        assert small.metric("requests_total", status="499") == 3


def test_slow_and_large_uploads_are_refused(small):
    with send_and_hold(small, body_share=0.5) as slow:
        assert b" 408 " in slow.recv(4096)
    with session(small) as http:
        chunked = http.post(
            "/v1/segment", content=iter([b" " * 2**19] * 3), headers={"content-type": "application/json"}
        )
        for response in (chunked, post(http, "segment", b"0" * 2**21)):
            assert response.status_code == 413
            assert "SEGSERVE_MAX_UPLOAD_MB" in response.json()["detail"]


def test_keys(small, coffee):
    for header in (
        {},
        {"Authorization": "Bearer wrong"},
        {"Authorization": KEY},
        {"Authorization": "Bearer é".encode()},
    ):
        for method, path in (("POST", "/v1/segment"), ("GET", "/v1/models")):
            response = httpx.request(method, small.url + path, headers=header)
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    assert httpx.get(f"{small.url}/readyz").status_code == 200
    with pytest.raises(Unauthorized):
        Client(small.url).segment(coffee)
    with session(small) as mine, session(small, OTHER_KEY) as theirs:
        image_id = post(mine, "prompt", fresh_photo(), **CLICK).json()["image"]["id"]
        assert [post(http, "prompt", image_id=image_id, **CLICK).status_code for http in (mine, theirs)] == [200, 404]
        mine.get(f"/v1/models?key={KEY}")
    assert "secret" not in small.log + httpx.get(f"{small.url}/metrics").text


def test_cors_opens_only_to_listed_origins(small):
    for origin, allowed in (("https://app.example", "https://app.example"), ("https://other.example", None)):
        assert (
            httpx.get(f"{small.url}/healthz", headers={"Origin": origin}).headers.get("access-control-allow-origin")
            == allowed
        )


def test_sigterm_drains(small):
    """Last of the tests on this gateway."""
    callers = [send_and_hold(small, samples="100", quality="fast") for _ in range(3)]
    wait_for(lambda: work(small)[1] >= 1 and work(small)[0] == 1, every_s=0.01)
    small.child.terminate()
    for caller in callers:
        with caller:
            assert caller.makefile("rb").read().startswith(b"HTTP/1.1 200")
    assert small.child.wait(30) == 0


def test_binding_beyond_loopback_needs_keys(tmp_path):
    assert "SEGSERVE_API_KEYS" in run_cli("serve", "--host", "0.0.0.0", status=1, models=tmp_path)
    assert "--allow-anonymous" in run_cli("triton", "--host", "0.0.0.0", status=1, models=tmp_path)


@given(st.lists(st.integers(-1, 9), max_size=40), st.integers(1, 3))
def test_a_lane_keeps_order_and_loses_no_turn(events, turns):
    """-1 is a new request; another number cancels that one, whether it waits or runs."""

    async def play():
        lane, tasks, started = Lane(lambda: turns, 100), [], []

        async def request(number):
            async with lane.turn():
                started.append(number)
                await asyncio.Event().wait()

        for event in events:
            if event < 0:
                tasks.append(asyncio.create_task(request(len(tasks))))
            elif tasks:
                tasks[event % len(tasks)].cancel()
            await asyncio.sleep(0)
        for _ in range(50):
            await asyncio.sleep(0)
        assert lane.running == min(turns, sum(not task.done() for task in tasks))
        assert started == sorted(started)

    asyncio.run(play())
