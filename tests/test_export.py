import asyncio
import hashlib
import json
import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from benchmarks.processes import SEGSERVE, Process, settings_environment
from safetensors.torch import save_file
from transformers import Dinov2Config, Dinov2Model, ViTConfig, ViTModel

from segserve import Segmenter
from segserve.errors import ModelError
from segserve.runtime.engines import float32_engine
from segserve.runtime.graphs import load_checked
from segserve.runtime.manifest import Manifest, Release
from segserve_export import repository
from segserve_export.checkpoints import weights_hash
from segserve_export.detectron2_weights import load_weights
from segserve_export.heads import save_head
from segserve_export.networks import unet
from segserve_export.networks.owis import OwisHead, load_owis
from segserve_export.networks.sam import load_sam
from support import linked_copy, run_cli

FAST_SAM = ("sam_encoder_fast", "sam_decoder_fast")


def small_unet(path: Path, gain: float = 1) -> str:
    torch.manual_seed(0)
    network = unet.Unet([4, 8])
    network.down[0][0][0].weight.data *= gain
    network.down[0][1][0].weight.data /= gain
    save_head(path, network, "unet", widths=[4, 8], side=32)
    return str(path)


def export(folder, **options):
    sources = {name: options.pop(name) for name in ("unet", "dino", "deepgaze") if name in options}
    return repository.export(folder, sources, fill=False, **options)


def test_the_manifest_records_sources_hashes_and_parity(models):
    manifest = json.loads((models / "manifest.json").read_text())
    encoder = manifest["releases"]["1"]["sam_encoder"]
    assert (manifest["format_version"], encoder["source"]) == (1, "facebook/sam2.1-hiera-tiny")
    assert encoder["inputs"]["image"]["dtype"] == "uint8"
    assert encoder["parity"]["mask_iou"] > 0.998
    assert set(encoder["files"]) == {"model.onnx", "model.int8.onnx", "reference.npz"}
    assert min(encoder["parity"][f"{form}_mask_iou"] for form in ("int8", "sparse")) > 0.97
    files = {f"{name}.onnx" for name in ("model", "reader", "painter", "sifter")}
    assert set(manifest["releases"]["1"]["sam_decoder"]["files"]) == files


def test_releases_add_up_and_roll_back(tmp_path):
    folder = tmp_path / "models"
    export(folder, unet=small_unet(tmp_path / "a.safetensors"))
    assert export(folder).number == 1  # nothing new
    assert export(folder, unet=small_unet(tmp_path / "b.safetensors")).models["unet"].label == "b.safetensors@2"
    assert repository.activate(folder, 1).models["unet"].label == "a.safetensors@1"
    assert "versions: [1]" in (folder / "unet/config.pbtxt").read_text()
    assert Release(folder, 2).models["unet"].version == 2
    assert export(folder, unet="default").models["unet"].label == "unet.safetensors@3"


def test_a_head_of_format_version_1_still_opens(tmp_path):
    torch.manual_seed(0)
    dino = Dinov2Model(Dinov2Config(hidden_size=384, num_hidden_layers=1, num_attention_heads=6))
    dino.save_pretrained(tmp_path)
    weights = OwisHead(3 * 384, (16, 48, 128, 192)).state_dict()
    layout = repr(sorted((name, tuple(tensor.shape)) for name, tensor in weights.items()))
    assert hashlib.sha256(layout.encode()).hexdigest()[:16] == "c84265f97123ec04"  # that of release 0.1.0's own head
    details = {
        "format_version": 1,
        "architecture": "owis",
        "dino": str(tmp_path),
        "dino_checkpoint": weights_hash(dino),
    }
    save_file(weights, tmp_path / "head.safetensors", {"segserve": json.dumps(details)})
    loaded = load_owis(str(tmp_path / "head.safetensors")).head.state_dict()
    assert all(torch.equal(loaded[name], tensor) for name, tensor in weights.items())


def test_a_graph_that_differs_from_its_original_is_not_published(tmp_path, monkeypatch):
    folder, source = tmp_path / "models", small_unet(tmp_path / "a.safetensors")
    export(folder, unet=source)
    cases = unet.image_cases
    monkeypatch.setattr(
        unet, "image_cases", lambda model, size: cases(lambda x: {"heat": model(x)["heat"] * 1.01}, size)
    )
    with pytest.raises(ModelError, match="does not match the original"):
        export(folder, unet=source)
    assert list(Manifest.read(folder).releases) == [1]
    assert not (folder / ".staging").exists()


def test_a_killed_export_and_two_at_once(tmp_path):
    folder, source = tmp_path / "models", small_unet(tmp_path / "a.safetensors")
    export(folder, unet=source)
    command, environment = [*SEGSERVE, "export", "--no-defaults", "--unet", source], settings_environment(models=folder)
    with Process(command, environment) as doomed:
        doomed.wait_for((folder / ".staging/unet").exists).kill()
    assert Release(folder).number == 1
    Release(folder).verify("unet")
    with Process(command, environment) as first, Process(command, environment) as second:
        assert [first.child.wait(), second.child.wait()] == [0, 0]
    for number in (1, 2, 3):
        Release(folder, number).verify("unet")


def test_damaged_mixed_and_future_repositories_are_refused(models, tmp_path):
    folder = linked_copy(models, tmp_path, *FAST_SAM, "unet")
    path = folder / "manifest.json"
    good = path.read_text()
    manifest = Manifest.read(folder)
    manifest.releases[manifest.current]["sam_decoder_fast"].checkpoint = "another"
    future = good.replace('"format_version": 1', '"format_version": 2')
    for text, cause in (
        (manifest.model_dump_json(), "different checkpoints"),
        (future, "upgrade"),
        (good[:50], "damaged"),
    ):
        path.write_text(text)
        with pytest.raises(ModelError, match=cause):
            Segmenter(models=folder)
    path.write_text(good)
    (folder / "unet/1/model.onnx").unlink()
    with pytest.raises(ModelError, match="export --repair"):
        Segmenter(models=folder)
    export(folder, repair=True).verify("unet")


def test_an_engine_with_wrong_answers_is_passed_over(models):
    class Skewed:
        name, prompt_batch, streams, sparse = "skewed", 2, 1, True

        def load(self, *arguments):
            session = float32_engine().load(*arguments)
            return lambda *call: {k: np.roll(v, 4, -1) if k == "logits" else v for k, v in session(*call).items()}

    release, right = Release(models), float32_engine()
    graphs = asyncio.run(load_checked(FAST_SAM, release.models, release.folder, [Skewed(), right]))
    assert graphs[FAST_SAM[0]].engine_name == right.name
    with pytest.raises(ModelError, match="mask_iou"):
        asyncio.run(load_checked(FAST_SAM, release.models, release.folder, [Skewed()]))


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"image_encoder.pos_embed": Payload()}, tmp_path / "sam.pth")
    (tmp_path / "config.json").write_text('{"model_type": "sam"}')
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps(Payload(), 2))
    for source in (tmp_path / "sam.pth", tmp_path):
        with pytest.raises(ModelError):
            load_sam(str(source))
    assert not (tmp_path / "ran").exists()


def test_a_model_zoo_pickle_may_hold_only_arrays(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "good.pkl").write_bytes(pickle.dumps({"model": {"weight": np.arange(3.0)}, "__author__": "zoo"}, 2))
    (tmp_path / "bad.pkl").write_bytes(pickle.dumps({"model": Payload()}))
    assert load_weights(tmp_path / "good.pkl")["weight"].tolist() == [0, 1, 2]
    with pytest.raises(ModelError, match="could run code"):
        load_weights(tmp_path / "bad.pkl")
    assert not (tmp_path / "ran").exists()


def test_dino_v1_with_random_weights(tmp_path, coffee):
    config = ViTConfig(
        hidden_size=48,
        num_hidden_layers=2,
        num_attention_heads=6,
        intermediate_size=96,
        patch_size=8,
        initializer_range=0.1,
    )
    ViTModel(config, add_pooling_layer=False).save_pretrained(tmp_path / "dino-vits8")
    info = export(tmp_path / "models", dino=str(tmp_path / "dino-vits8")).models["dino"]
    assert (info.family, info.outputs["attention"].shape) == ("dino", ["batch", 6, 56, 56])
    with Segmenter(models=tmp_path / "models") as segmenter:
        assert len(segmenter.prior(coffee, prior="dino", samples=5).points) == 5


def test_a_saliency_network_becomes_the_deepgaze_prior(tmp_path):
    redness = torch.nn.Conv2d(3, 1, 4, 4)
    redness.weight.data = torch.tensor([1.0, -1, 0]).reshape(1, 3, 1, 1).repeat(1, 1, 4, 4) / 800
    torch.onnx.export(redness.eval(), (torch.zeros(1, 3, 48, 64),), tmp_path / "gaze.onnx", verbose=False)
    export(tmp_path / "models", deepgaze=str(tmp_path / "gaze.onnx"))
    pixels = np.zeros((300, 400, 3), np.uint8)
    pixels[50:125, 250:350, 0] = 255
    with Segmenter(models=tmp_path / "models") as segmenter:
        points = np.array(segmenter.prior(pixels, prior="deepgaze", samples=5).points)
    assert len(points) == 5
    assert ((points > (220, 20)) & (points < (380, 155))).all()


def test_the_tensorrt_target_checks_fp16_on_the_cpu(models, tmp_path):
    folder = linked_copy(models, tmp_path, *FAST_SAM, "owis", "unet", "cam")
    assert "Left to do, on the serving GPU" in run_cli("export", "--target=tensorrt", "--no-defaults", models=folder)
    release = Release(folder)
    assert all(0 < info.parity["fp16_peak_activation"] < 16000 for info in release.models.values())
    assert 0.97 < release.models["sam_decoder_fast"].parity["fp16_mask_iou"] < 1
    graph = onnx.load(release.folder("sam_decoder_fast") / "model.fp16.onnx").graph
    kinds = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    for operator, kind in (("MatMul", "FLOAT16"), ("LayerNormalization", "FLOAT"), ("Sin", "FLOAT")):
        assert {onnx.TensorProto.DataType.Name(kinds[n.output[0]]) for n in graph.node if n.op_type == operator} == {
            kind
        }


def test_an_activation_near_the_fp16_maximum_is_refused(tmp_path):
    with pytest.raises(ModelError, match="too near FP16's maximum"):
        export(tmp_path / "models", unet=small_unet(tmp_path / "hot.safetensors", gain=20_000), target="tensorrt")
