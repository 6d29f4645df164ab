import asyncio
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import onnx
import pytest
from benchmarks.agreement import mask_iou
from benchmarks.processes import SEGSERVE_TRITON, Gateway, Triton, answers, free_port, settings_environment, wait_for
from google.protobuf import text_format
from tritonclient.grpc import InferenceServerClient, InferenceServerException
from tritonclient.grpc.model_config_pb2 import ModelConfig

from segserve import Client, SegserveError
from segserve.runtime.manifest import Release
from segserve.runtime.triton import install
from segserve.runtime.triton.configs import write_configs
from segserve.runtime.triton.plans import Builder
from segserve.runtime.triton.replicas import TritonBackend, by_preference
from segserve_export.half import to_half
from support import CUP, QUICK, fresh_photo, linked_copy, need_triton, post, run, run_cli

FAST_SAM = ("sam_encoder_fast", "sam_decoder_fast")
CLICK = {"prompts": [{"box": CUP}], "quality": "fast"}


def stubs(server):
    return [process for process in server.child.children(recursive=True) if "stub" in process.name()]


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt", "python"])
def test_configs_follow_tritons_schema(models, tmp_path, target):
    release = Release(models)
    write_configs(linked_copy(models, tmp_path, *release.models), release.models, target, cuda_graphs=True)
    configs = {
        path.parent.name: text_format.Parse(path.read_text(), ModelConfig()) for path in tmp_path.glob("*/config.pbtxt")
    }
    assert set(configs) == {*release.models, "segserve", "sam_decoder_sifter", "sam_decoder_fast_sifter"}
    sifter = configs["sam_decoder_sifter"]
    assert sifter.backend == ("python" if target == "python" else "onnxruntime")
    assert (tmp_path / sifter.name / "1" / (sifter.default_model_filename or "model.py")).is_file()
    encoder, decoder = configs["sam_encoder"], configs["sam_decoder"]
    assert encoder.backend == target
    assert (encoder.max_batch_size, list(encoder.input[0].dims)) == (4, [1024, 1024, 3])
    assert encoder.dynamic_batching.default_queue_policy.max_queue_size > 0
    assert (decoder.max_batch_size, list(decoder.input[0].dims)) == (0, [-1, -1, 2])
    assert list(decoder.model_warmup[0].inputs["points"].dims) == [32, 3, 2]
    recorded = [
        (spec.batch_size, list(spec.input[config.input[0].name].dim))
        for config in (encoder, decoder, sifter)
        for spec in config.optimization.cuda.graph_spec
    ]
    shapes = [(n, [1024, 1024, 3]) for n in (1, 2, 3, 4)] + [(0, [n, t, 2]) for n in (1, 32) for t in (2, 3)]
    assert recorded == (shapes if target == "tensorrt" else [])
    assert text_format.Parse((models / "dino/config.pbtxt").read_text(), ModelConfig()).backend == "onnxruntime"


def test_triton_gives_the_embedded_answer(through_triton, segmenter, coffee):
    assert Client(through_triton.url).segment(coffee, min_score=0) == segmenter.segment(coffee, min_score=0)


def test_triton_takes_no_orders(triton):
    with InferenceServerClient(triton.address) as client:
        assert client.is_model_ready("segserve")
        with pytest.raises(InferenceServerException, match="explicit model load / unload is not allowed"):
            client.load_model("segserve")
        for call in (client.get_system_shared_memory_status, client.get_log_settings, client.get_trace_settings):
            with pytest.raises(InferenceServerException, match="restricted"):
                call()


@pytest.mark.parametrize("name", ["dino", "sam_decoder_fast"])
def test_tensorrt_meets_uint8_only_in_casts(models, name):
    onnx.checker.check_model(half := to_half(onnx.load(Release(models).folder(name) / "model.onnx")))
    graph = half.graph
    ends = {v.name for v in (*graph.input, *graph.output) if v.type.tensor_type.elem_type == onnx.TensorProto.UINT8}
    assert {node.op_type for node in graph.node if ends & {*node.input, *node.output}} == {"Cast"}
    assert {v.name for v in graph.value_info if v.type.tensor_type.elem_type == onnx.TensorProto.UINT8} <= ends


def test_gpus_of_different_kinds_share_no_plans(tmp_path, monkeypatch):
    def platform(gpus, visible):
        for program, says in (("nvidia-smi", gpus), ("trtexec", "[TensorRT v101400]")):
            (tmp_path / program).write_text(f"#!/bin/sh\necho '{says}'\n")
            (tmp_path / program).chmod(0o755)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return Builder.find().platform

    monkeypatch.setenv("PATH", str(tmp_path))
    assert platform("NVIDIA L4, 8.9", "0") == platform("NVIDIA L4, 8.9\nNVIDIA L4, 8.9", "1")
    assert len({platform("NVIDIA L4, 8.9\nTesla T4, 7.5", visible) for visible in ("0", "1", "1,0")}) == 2


def test_the_composite_through_bls_and_a_dead_stub(models, tmp_path, segmenter, coffee):
    """The path that GPUs take, with Python models standing in for the native ones."""
    need_triton()
    with (
        Triton("--bls", models=linked_copy(models, tmp_path, *FAST_SAM, "cam")) as server,
        Gateway(triton=server.ready().address) as gateway,
    ):
        client, prompts = Client(gateway.url, retries=0), [{"box": CUP}, {"points": [[290, 140]]}] * 3
        ours, local = (api.prompt(coffee, prompts, quality="fast") for api in (client, segmenter))
        assert mask_iou(ours.to_array(), local.to_array()).min() > 0.98
        assert client.prior(coffee, prior="cam").points
        ours, local = (api.segment(coffee, **QUICK).to_array() for api in (client, segmenter))
        assert mask_iou(ours[:3], local[:3]).min() > 0.95
        metrics = httpx.get(f"http://127.0.0.1:{server.metrics_port}/metrics").text
        assert re.search(r'nv_inference_count{model="sam_decoder_fast_sifter",version="1"} [1-9]', metrics)
        run_cli("triton", "--probe", "--port", server.port)
        for stub in stubs(server):
            stub.kill()
        wait_for(lambda: answers(f"{gateway.url}/readyz", 503), 30)
        run_cli("triton", "--probe", "--port", server.port, status=1)
        server.kill()


def test_replicas_come_and_go_without_a_failed_request(models, tmp_path):
    """The second replica serves a newer release, so this is also a rollout, and then a rollback."""
    need_triton()
    old, new = (linked_copy(models, tmp_path / name, *FAST_SAM) for name in ("old", "new"))
    for name in FAST_SAM:
        (new / name / "1").rename(new / name / "2")
    manifest = (new / "manifest.json").read_text()
    (new / "manifest.json").write_text(manifest.replace('"version": 1', '"version": 2'))
    ports, replies, done = [free_port(), free_port()], [], False

    def last_versions():
        return {reply.json()["models"]["sam"][-1] for reply in replies[-8:] if reply.status_code == 200}

    with (
        Gateway("/healthz", triton=",".join(f"127.0.0.1:{port}" for port in ports)) as gateway,
        ThreadPoolExecutor() as pool,
    ):
        http = httpx.Client(base_url=gateway.url, timeout=60)
        refusal = post(http, "segment", fresh_photo(), **QUICK)
        assert (refusal.status_code, http.get("/readyz").status_code) == (503, 503)
        assert "retry-after" in refusal.headers

        def load():
            while not done:
                replies.append(post(http, "prompt", fresh_photo(), **CLICK))

        with Triton(port=ports[0], models=old) as first, Triton(port=ports[1], models=new) as second:
            wait_for(lambda: gateway.metric("replicas_ready") == 2)
            for _ in range(4):  # clicks find the replica that has the image
                image_id = post(http, "prompt", fresh_photo(), **CLICK).json()["image"]["id"]
                assert post(http, "prompt", image_id=image_id, **CLICK).status_code == 200
            callers = [pool.submit(load) for _ in range(2)]
            try:
                wait_for(lambda: last_versions() == {"1", "2"})
                first.kill()
                wait_for(lambda: last_versions() == {"2"})
                with Triton(port=ports[0], models=old):
                    wait_for(lambda: last_versions() == {"1", "2"})
                    stubs(second)[0].send_signal(signal.SIGSTOP)  # a hang, with the connection still open
                    wait_for(lambda: gateway.metric("replicas_ready") == 1 and last_versions() == {"1"})
                    done = True
                    for caller in callers:
                        caller.result()
            finally:
                done = True
                second.kill()
        assert {reply.status_code for reply in replies} == {200}
        wait_for(lambda: answers(f"{gateway.url}/readyz", 503))


def test_the_backend_follows_a_name(triton, monkeypatch):
    async def follow():
        hosts, real = ["127.0.0.2"], socket.getaddrinfo

        def resolve(_, port, *arguments, **options):
            if not hosts:
                raise socket.gaierror
            return [entry for host in hosts for entry in real(host, port, *arguments, **options)]

        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        async with TritonBackend(f"pods.test:{triton.port}", 10) as backend:
            assert not backend.ready
            hosts.append("127.0.0.1")
            await asyncio.to_thread(wait_for, lambda: backend.ready, 30)
            hosts.clear()  # a DNS outage
            await asyncio.sleep(1.5)
            assert backend.ready
            hosts.append("127.0.0.2")
            await asyncio.to_thread(wait_for, lambda: not backend.ready, 30)

    asyncio.run(follow())


@pytest.mark.parametrize("target", ["", "8001", "host", "host:0", "host:port", "http://host:8001", "a..b:8001"])
def test_what_is_no_address_is_refused(target):
    with pytest.raises(SegserveError, match="is not HOST:PORT"):
        TritonBackend(target, 10)


def test_an_image_keeps_its_replica_unless_that_is_busy():
    replicas, images = [SimpleNamespace(address=f"pod-{n}", jobs=0) for n in range(4)], [str(n) for n in range(400)]
    homes = {image: by_preference(replicas, image)[0] for image in images}
    assert all(70 < sum(home is replica for home in homes.values()) < 130 for replica in replicas)
    assert all(
        by_preference(replicas[1:], image)[0] is home for image, home in homes.items() if home is not replicas[0]
    )
    replicas[0].jobs = 5
    assert all(by_preference(replicas, image)[-1] is replicas[0] for image in images)


def test_the_tensorrt_target_says_what_it_needs(models):
    need_triton()
    command = [*SEGSERVE_TRITON, "--target", "tensorrt", "--port", free_port()]
    assert "has no tensorrt backend" in run(*command, status=1, env=settings_environment(models=models))


def test_a_python_that_triton_lacks_is_refused_with_advice(monkeypatch):
    monkeypatch.setattr(install, "NEWEST_PYTHON", (3, 0))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SegserveError, match=r"Python 3\.13 environment"):
        install.find_server(None)
