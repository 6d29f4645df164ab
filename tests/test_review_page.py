"""One workspace through a whole iteration, with real weights in a real browser. The tests run in this order."""

import json
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from benchmarks.processes import SEGSERVE, Process, answers, free_port, settings_environment, wait_for
from benchmarks.review import run
from playwright.sync_api import expect
from safetensors.torch import load_file

from segserve.parts.detections import PARTS
from segserve.runtime.manifest import SAM_GRAPHS, Release
from segserve_export.heads import SHIPPED
from segserve_training.parts.sources import read_pictures
from segserve_training.review.iterations import Loop, Options
from segserve_training.review.photos import photo_id
from segserve_training.review.report import iteration_rows
from segserve_training.review.simulation import SimulatedReviewer, read_truths
from segserve_training.review.things import Thing, overlaps
from segserve_training.review.workspace import Workspace
from segserve_training.scenes import write_scenes
from support import linked_copy

MARKUP = "<img src=x onerror=alert(1)>.jpg"
PATIENCE_MS = 600_000


class Server:
    def __init__(self, folder, models):
        self.folder, self.models, self.port = folder, models, free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        command = [*SEGSERVE, "review", self.folder / "pool", "--workspace", self.folder / "work", "--port", self.port]
        options = ["--steps", 3, "--confidence", 0, "--cache", self.folder / "cache"]
        self.process = Process([*command, *options], settings_environment(models=self.models))
        self.process.wait_for(lambda: answers(self.url))

    def kill_and_start(self):
        self.process.kill()
        assert self.process.child.returncode == -9
        self.start()

    def get(self, path):
        return httpx.get(f"{self.url}/api/{path}", timeout=60).raise_for_status().json()

    def waiting(self, stage):
        return self.get("state")["stages"][stage]["waiting"]

    def decisions(self):
        """All that was said in the first iteration."""
        kept = ("directions_right", "directions_wrong", "perfect", "fair", "bad", "annotated", "review_hours")
        return [self.get("tables/iterations")[0][key] for key in kept], self.get("labelled.json")


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    write_scenes(folder / "scenes.json", 6, "unseen", 61, 1)
    pictures = read_pictures(folder / "scenes.json")
    (folder / "pool").mkdir()
    contents = sorted((picture.photo.read_bytes() for picture in pictures), key=photo_id)  # the validation photo first
    for name, content in zip([*(f"{n}.jpg" for n in range(5)), MARKUP], contents, strict=True):
        (folder / "pool" / name).write_bytes(content)
    return SimpleNamespace(folder=folder, truths=read_truths(pictures))


@pytest.fixture(scope="module")
def server(scenes, models):
    repository = linked_copy(models, scenes.folder / "models", "parts", *SAM_GRAPHS["best"], *SAM_GRAPHS["fast"])
    (server := Server(scenes.folder, repository)).start()
    yield server
    server.process.kill()


@pytest.fixture(scope="module")
def tabs(browser, server):
    """Opens tabs, none of which may fail, run markup or call another host."""
    faults = []

    def open_tab():
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("dialog", lambda dialog: faults.append(dialog))
        tab.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        tab.goto(server.url)
        return tab

    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MS)
        yield open_tab
    assert not faults


@pytest.fixture(scope="module")
def page(tabs):
    return tabs()


def settle(page, view=""):
    page.locator(f"body[aria-busy=false][data-view{f'={view}' if view else ''}]").wait_for()


def press(page, *keys):
    for key in keys:
        settle(page)
        page.keyboard.press(key)
    settle(page)


def click(page, *points):
    """At pixels of the photo."""
    for point in points:
        settle(page)
        script = "(svg, [x, y]) => new DOMPoint(x, y).matrixTransform(svg.getScreenCTM()).toJSON()"
        place = page.locator("#picture").evaluate(script, list(point))
        page.mouse.click(place["x"], place["y"])
    settle(page)


def on_show(page):
    return page.locator("#picture image").get_attribute("href").split("/")[-2]


def test_directions_are_confirmed_corrected_and_undone(page, server):
    expect(page.locator("#step")).to_contain_text("Predicting", timeout=PATIENCE_MS)
    settle(page, "coarse")
    first = on_show(page)
    assert page.locator("#picture .arrow").count() == 1
    press(page, "x", "z")
    assert on_show(page) == first and server.get(f"photos/{first}")["directions"]["0"] is None
    press(page, "ArrowUp")
    assert server.get(f"photos/{first}")["directions"]["0"] == "+z"
    press(page, "z", "ArrowLeft")
    while server.waiting("coarse"):
        press(page, "Enter")
    (row,) = server.get("tables/iterations")
    assert row["directions_wrong"] == 1 and row["directions_right"] >= 5


def test_a_second_tab_cannot_overwrite_a_verdict(page, tabs, server):
    settle(page, "fine")
    settle(other := tabs(), "fine")
    first, second, *_ = server.waiting("fine")
    loaded = "url => performance.getEntriesByName(url).length"
    wait_for(lambda: other.evaluate(loaded, f"{server.url}/api/photos/{second}/image"), 30)
    press(page, "1")
    press(other, "3")
    expect(other.locator("#message")).to_contain_text("another tab")
    assert server.get(f"photos/{first}")["verdict"] == "perfect" and on_show(other) == second
    other.close()


def test_verdicts_take_one_key_and_flaws_a_click(page, server):
    fair = on_show(page)
    press(page, "3", "z")
    assert on_show(page) == fair
    page.locator("#parts button").first.click()
    click(page, (3, 3))
    press(page, "1")
    assert on_show(page) == fair  # what has a flaw is not perfect
    press(page, "2")
    review = server.get(f"photos/{fair}")
    assert review["verdict"] == "fair" and len(review["marks"]["flawed"]) == 1
    np.testing.assert_allclose(review["marks"]["missing"], [[3, 3]], atol=1)
    press(page, "3", "3", "3")
    expect(page.locator("#name")).to_have_text(MARKUP)
    press(page, "3")
    settle(page, "annotate")
    assert len(server.waiting("annotate")) == 3 and fair not in server.waiting("annotate")


def test_shapes_are_drawn_and_edited(page, server):
    photo, before = on_show(page), page.locator("#shapes button").count()
    assert page.locator("#picture .shape").count() == before > 0
    press(page, "c")
    click(page, (10, 10), (70, 60), (70, 10), (10, 60))
    page.select_option("#label", "drawer")
    corner = page.locator(".corner:not(.new)").nth(2).bounding_box()
    page.mouse.move(x := corner["x"] + corner["width"] / 2, y := corner["y"] + corner["height"] / 2)
    page.mouse.down()
    settle(page)
    page.mouse.move(x + 30, y + 30)
    page.mouse.up()
    press(page, "p")
    click(page, (100, 10), (130, 12), (160, 10), (160, 60), (100, 60))
    press(page, "Enter", "q", "b")
    click(page, (20, 20), (50, 30))
    press(page, "Delete", "z")
    page.reload()
    press(page, "Enter")
    *kept, drawer, fitted, handle = (Thing(**t) for t in server.get(f"photos/{photo}")["annotation"]["things"])
    assert len(kept) == before and drawer.label == "drawer"
    np.testing.assert_allclose(np.array(drawer.rings[0])[[0, 1, 3]], [[10, 10], [70, 10], [10, 60]], atol=1)
    assert drawer.rings[0][2][0] > 80
    assert len(fitted.rings[0]) == 4 and fitted.area == pytest.approx(60 * 50, rel=0.05)
    assert handle.box_only and handle.bbox_xywh == pytest.approx((20, 20, 30, 10), abs=1)
    press(page, "z")
    assert on_show(page) == photo and server.get(f"photos/{photo}")["annotation"] is None
    press(page, "Enter")


def test_a_drawing_that_meets_another_tabs_is_neither_stored_nor_lost(page, server):
    review, before = server.get(f"photos/{on_show(page)}"), page.locator("#shapes button").count()
    press(page, "b")
    click(page, (20, 20), (50, 30))
    theirs = {"iteration": 1, "revision": review["revision"], "drawing": {"things": []}}
    httpx.post(f"{server.url}/api/photos/{review['photo']}/annotation", json=theirs).raise_for_status()
    press(page, "Enter")
    expect(page.locator("#message")).to_contain_text("Save again to replace")
    assert server.get(f"photos/{review['photo']}")["annotation"]["things"] == []
    assert page.locator("#shapes button").count() == before + 1


def test_sam_outlines_a_clicked_part(page, server, scenes):
    truth = scenes.truths[photo := on_show(page)]
    part = max((thing for thing in truth.things if thing.is_part), key=lambda thing: thing.area)
    x, y, width, height = part.bbox_xywh
    press(page, "s")
    click(page, *((x + share * width, y + share * height) for share in (0.3, 0.5, 0.7)))
    press(page, "Enter", "Enter")
    drawn = Thing(**server.get(f"photos/{photo}")["annotation"]["things"][-1])
    assert drawn.score is None and overlaps([drawn], [part], truth.size_wh, of_a=True) > 0.8
    assert drawn.area > part.area / 8  # the clicks may all be on its window


def test_labelme_corrects_the_last_photo(page, server):
    page.get_by_text("Write files").click()
    expect(page.locator("#message")).to_contain_text("Wrote 1 file")
    (path,) = (server.folder / "work" / "labelme").glob("*.json")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2))
    page.locator("#annotate").get_by_text("Read files").click()
    settle(page, "summary")
    expect(page.locator("#headline")).to_have_text("4 of 6 photos labelled")


def test_kills_lose_nothing_and_the_retrained_model_is_exported(page, server):
    before = server.decisions()
    assert before[0][2:6] == [1, 1, 1, 3]
    server.kill_and_start()
    assert server.decisions() == before
    page.locator("#retrain").click()
    wait_for(lambda: (now := server.get("state")["progress"]) and now["step"] == "Training" and now["done"], 600, 0.05)
    server.kill_and_start()
    assert server.decisions() == before and server.get("state")["state"] == "training"

    settle(page, "fine")
    expect(page.locator("#iteration")).to_have_text("Iteration 2")
    marked, _ = server.waiting("fine")
    assert any(thing["label"] in PARTS and not thing["kept"] for thing in server.get(f"photos/{marked}")["proposal"])
    first, _ = server.get("tables/iterations")
    release = Release(server.models)
    assert first["promoted"] and first["release"] == release.number > 1 and first["machine_seconds"] > 0
    assert release.models["parts"].source == "review-1.safetensors"
    old, new = (load_file(server.folder / "work" / "models" / f"review-{n}.safetensors") for n in (0, 1))
    changed = {name for name in old if not old[name].equal(new[name])}
    assert len(changed) > 50 and not any("running_" in name or "adapters" in name for name in changed)
    assert (server.folder / "work" / "models" / "outliner-1.safetensors").is_file()


def test_the_table_plots_and_labels_are_on_the_page(page, server):
    page.locator("[data-view=summary]").click()
    expect(page.locator("#table tr").nth(1)).to_contain_text(f"Promoted: release {Release(server.models).number}")
    assert page.locator("#pool-plot rect").count() == 6 and page.locator("#score-plot rect").count() == 2
    with page.expect_download() as download:
        page.get_by_text("Labelled set (COCO)").click()
    download.value.save_as(server.folder / "labelled.json")
    assert len(read_pictures(server.folder / "labelled.json")) == 4
    page.locator("[data-view=gallery]").click()
    page.locator("#tiles button", has_text=MARKUP).click()
    settle(page, "annotate")


def test_the_simulated_loop_empties_the_pool_and_a_ruined_model_is_not_promoted(scenes, server, monkeypatch):
    monkeypatch.setattr("segserve_training.review.learner.RATE", 0.03)
    monkeypatch.setattr("segserve_training.review.simulation.PERFECT_IOU", 0.94)  # or none would need a retry
    release = Release(server.models).number
    options = Options(SHIPPED / "parts.safetensors", server.models, scenes.folder / "cache", steps=2)
    with Workspace(scenes.folder / "simulated") as workspace:
        run(Loop(workspace, scenes.folder / "pool", options), SimulatedReviewer(workspace, scenes.truths), 2, 0, None)
        first, *_, last = rows = iteration_rows(workspace)
    assert sum(row["perfect"] + row["annotated"] for row in rows) == 6
    assert first["perfect"] >= 2 and first["directions_right"] >= 4 and not first["retrained"]
    assert last["score"] < last["score_to_beat"] and not last["promoted"]
    assert Release(server.models).number == release
