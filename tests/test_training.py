import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from benchmarks.processes import SEGSERVE, Process, settings_environment
from pycocotools import mask as coco_mask

from segserve import Segmenter
from segserve.errors import BadInput
from segserve.pipelines.ranking import FEATURES
from segserve_export import repository
from segserve_export.heads import load_head
from segserve_training import loop
from segserve_training.annotate import Merge, merge_finds
from segserve_training.coco import Annotation, CocoFile, Dataset, Image
from segserve_training.dist import fit_dist
from segserve_training.metrics import score_detections
from segserve_training.optimisers import muon_and_adam
from segserve_training.owis.examples import load_examples
from segserve_training.owis.head import Recipe, train_owis
from segserve_training.ranker import credit, fit_ranker
from segserve_training.unet import train_unet
from support import first_photos, run, run_cli

IMAGE = Image(id=1, file_name="a.jpg", width=200, height=200)


def square(x, y, side=40, **fields):
    return Annotation(image_id=1, segmentation=[[x, y, x + side, y, x + side, y + side, x, y + side]], **fields)


def two_objects():
    categories = [{"id": 1, "name": "person"}, {"id": 2, "name": "pizza"}]
    return Dataset(
        CocoFile(images=[IMAGE], annotations=[square(0, 0), square(100, 100, category_id=2)], categories=categories),
        Path(),
    )


def test_scores_worked_out_by_hand():
    person, miss, pizza = square(0, 0, score=0.9), square(0, 100, score=0.8), square(100, 100, score=0.7)
    half = score_detections(two_objects(), [person])
    assert (half.overall.ar100, half.by_class) == (50, {"person": 100, "pizza": 0})
    assert list(half.by_size) == ["all", "medium"]
    unknown = score_detections(two_objects(), [person, miss, pizza], two_objects().voc_category_ids())
    assert (unknown.overall.ap, unknown.overall.ar100, unknown.overall.f1) == pytest.approx((50, 100, 200 / 3))
    assert score_detections(two_objects(), [person] * 100 + [pizza], {1}).overall.f1 == pytest.approx(100)
    assert score_detections(two_objects(), []).overall.f1 == 0


def test_finds_that_overlap_known_objects_are_dropped():
    finds = [
        {"segmentation": square(*place).rle(IMAGE), "score": 0.5}
        for place in ((2, 2), (100, 100), (50, 150), (150, 20))
    ]
    found, known = {"finds": finds, "box_masks": []}, two_objects().coco.annotations
    assert merge_finds(IMAGE, known, found, Merge(keep=1)) == (known, finds[2:3])
    assert merge_finds(IMAGE, known, found, Merge(known_ids={1})) == (known[:1], finds[1:])


def test_the_ranker_credits_an_object_once():
    found = [square(0, 0, side).rle(IMAGE) for side in (40, 39, 30)] + [square(100, 100, 30).rle(IMAGE)]
    truths = [annotation.rle(IMAGE) for annotation in two_objects().coco.annotations]
    assert credit(found, truths).tolist() == [1, 1, 0, 0.2]  # suppression will drop the second, but not the third


def test_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_EVERY_S", 0)

    def attempt(name, dies_at=None, epochs=3):
        torch.manual_seed(0)
        model, calls = torch.nn.Conv2d(4, 4, 3, bias=False), []
        model = torch.nn.Sequential(model, torch.nn.Conv2d(4, 1, 1)).to(loop.DEVICE, memory_format=torch.channels_last)

        def losses(batch):
            calls.append(batch)
            if len(calls) == dies_at:
                raise KeyboardInterrupt
            return {"loss": (model(torch.randn(2, 4, 3, 3, device=loop.DEVICE)) - sum(batch)).square().mean()}

        loop.train(model, muon_and_adam(model, 0.1, 0), losses, loop.Plan(6, epochs, 2, 0, tmp_path / name, ""))
        return model[0].weight.tolist(), len(calls)

    with pytest.raises(KeyboardInterrupt):
        attempt("killed", dies_at=5)
    with pytest.raises(BadInput, match="other data or options"):
        attempt("killed", epochs=4)
    assert attempt("killed") == (attempt("whole")[0], 5)


def test_annotate_resumes_shards_and_masks_boxes(data, triton, tmp_path):
    source, out = (
        first_photos(data / "coco/train_boxes.json", 12, tmp_path / "known.json"),
        tmp_path / "out/pseudo.json",
    )
    options = ["--triton", triton.address, "--quality=fast", "--samples=30", "--prior=superpixel", "--keep=3"]
    journal = out.with_name("pseudo.json.journal")
    with Process([*SEGSERVE, "annotate", source, "--out", out, *options], settings_environment()) as doomed:
        doomed.wait_for(lambda: journal.exists() and journal.stat().st_size > 30_000).kill()
    run_cli("annotate", source, "--out", out, *options)
    whole, known = Dataset.read(out), Dataset.read(source)
    assert all(whole.path(image).exists() for image in whole.coco.images)
    assert [(a.id, a.bbox) for a in whole.coco.annotations if not a.pseudo] == [
        (a.id, a.bbox) for image in known.coco.images for a in known.by_image()[image.id]
    ]
    assert all(a.segmentation for a in whole.coco.annotations if not a.iscrowd)
    assert max(sum(a.pseudo for a in group) for group in whole.by_image().values()) == 3
    assert len({a.id for a in whole.coco.annotations}) == len(whole.coco.annotations)
    run_cli(
        "annotate", source, "--out", tmp_path / "2.json", "--journal", journal, "--shard=2/3", "--known=voc", *options
    )
    shard = Dataset.read(tmp_path / "2.json")
    assert shard.coco.images == whole.coco.images[1::3]
    assert {a.category_id for a in shard.coco.annotations if not a.pseudo} <= known.voc_category_ids()


def test_the_gt_prior_finds_the_annotated_objects(data, triton, tmp_path):
    source = first_photos(data / "coco/dev.json", 2, tmp_path / "dev.json")
    run_cli(
        "annotate",
        source,
        "--out",
        tmp_path / "gt.json",
        "--prior=gt",
        "--known=none",
        "--keep=100",
        "--triton",
        triton.address,
    )
    run_cli("evaluate", source, "--results", tmp_path / "gt.json", "--json", tmp_path / "scores.json")
    recalls = json.loads((tmp_path / "scores.json").read_text())["by_class"]
    assert recalls["bear"] >= 80
    assert recalls["book"] > 10  # of about 15 x 10 pixels


def test_the_default_pipeline_keeps_its_quality(data, embedded, tmp_path):
    source, saved = first_photos(data / "coco/dev.json", 12, tmp_path / "dev.json"), tmp_path / "results.json"
    live = run_cli(
        "evaluate", source, "--url", embedded.url, "--save-results", saved, "--json", tmp_path / "s.json", "--by-class"
    )
    assert json.loads((tmp_path / "s.json").read_text())["f1"] > 30
    assert run_cli("evaluate", source, "--results", saved, "--by-class") in live


def test_a_head_learns_its_photos_and_is_served(data, tmp_path):
    dataset, out = (
        Dataset.read(first_photos(data / "coco/train.json", 1, tmp_path / "one.json")),
        tmp_path / "head.safetensors",
    )
    train_owis([dataset], out, "facebook/dinov2-small", Recipe(epochs=90, mirror=True), tmp_path / "features")
    repository.export(tmp_path / "models", {"owis": str(out)}, fill=False)
    (image,) = dataset.coco.images
    with Segmenter(models=tmp_path / "models") as segmenter:
        masks = [mask.to_rle() for mask in segmenter.instances(dataset.path(image), min_score=0, max_masks=20).masks]
    truths = [annotation.rle(image) for annotation in dataset.coco.annotations]
    assert np.mean(coco_mask.iou(masks, truths, [0] * len(truths)).max(0) > 0.5) > 0.5


def test_unet_dist_and_ranker(data, segmenter, tmp_path):
    dataset = Dataset.read(first_photos(data / "coco/train.json", 12, tmp_path / "few.json"))
    train_unet([dataset], tmp_path / "unet.safetensors", [4, 8], 32, epochs=3, seed=0)
    assert load_head(tmp_path / "unet.safetensors", "unet")[1]["photos"] == 10
    fit_dist([Dataset(CocoFile(images=[IMAGE], annotations=[square(140, 20)]), Path())], tmp_path / "dist.npy")
    assert np.unravel_index(np.load(tmp_path / "dist.npy").argmax(), (64, 64)) == (12, 51)
    fit_ranker(
        segmenter, [Dataset.read(first_photos(data / "coco/train.json", 2, tmp_path / "two.json"))], tmp_path / "r.json"
    )
    weights = json.loads((tmp_path / "r.json").read_text())["weights"]
    assert tuple(weights) == FEATURES
    assert weights["known"] > 0


def test_mask_rcnn_trains_exports_and_is_served(data, tmp_path, coffee):
    python = os.environ.get("DETECTRON2_PYTHON") or pytest.skip("needs DETECTRON2_PYTHON, which .ci/run sets up")
    source, out, folder = (
        first_photos(data / "coco/train.json", 3, tmp_path / "few.json"),
        tmp_path / "rcnn.pth",
        tmp_path / "models",
    )
    small = [
        "SOLVER.IMS_PER_BATCH=1",
        "INPUT.MIN_SIZE_TRAIN=(160,)",
        "INPUT.MIN_SIZE_TEST=192",
        "TEST.DETECTIONS_PER_IMAGE=20",
    ]
    small += ["MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE=32", "MODEL.RPN.POST_NMS_TOPK_TEST=50"]
    command = [python, "-m", "segserve"]
    log = run(
        *command,
        "train",
        "owis",
        source,
        "--architecture=mask_rcnn",
        "--epochs=2",
        "--out",
        out,
        *(f"--set={s}" for s in small),
    )
    assert "Step 6 of 6: loss_cls" in log
    checkpoint = torch.load(out)
    checkpoint["model"]["roi_heads.mask_head.predictor.bias"] += 2  # six steps leave masks empty; now they fill boxes
    torch.save(checkpoint, out)
    run(*command, "export", "--owis", out, "--no-defaults", "--target=tensorrt", "--models", folder)
    with Segmenter(models=folder) as segmenter:  # in an environment without detectron2
        parity = segmenter.models()["models"]["owis"]["parity"]
        masks = segmenter.instances(coffee, min_score=0).masks
    assert parity["box_iou"] > 0.99
    assert "fp16_box_iou" in parity
    assert masks
    assert all(mask.area > 0.7 * mask.bbox[2] * mask.bbox[3] and mask.to_array().shape == (400, 600) for mask in masks)


def test_a_plain_folder_among_the_data_sets_is_passed_over(tmp_path, coffee):
    (tmp_path / "coffee.png").write_bytes(coffee)
    assert load_examples([Dataset.read(tmp_path)]) == []
