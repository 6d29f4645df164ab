"""The review loop's workspace, routes and rules, on proposals that are written by hand."""

import base64
import csv
import io
import json
import os
import shutil
import sqlite3

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from scipy.spatial.transform import Rotation

from segserve.errors import BadInput
from segserve_export.heads import SHIPPED
from segserve_training.parts.sources import read_pictures
from segserve_training.review.app import create_app
from segserve_training.review.choosing import request_annotations
from segserve_training.review.iterations import Loop, Options
from segserve_training.review.labelled import training_sets
from segserve_training.review.offers import best_offers, marked_places
from segserve_training.review.outlines import without_specks
from segserve_training.review.photos import scan
from segserve_training.review.proposals import propose
from segserve_training.review.records import Iteration, Marks, Photo, Review
from segserve_training.review.retries import cut_back
from segserve_training.review.scoring import parts_map50
from segserve_training.review.simulation import Truth, direction_of, judge
from segserve_training.review.things import Thing, box_ring, overlaps, traced
from segserve_training.review.variations import continued, stretched
from segserve_training.review.worker import Worker
from segserve_training.review.workspace import Workspace
from support import encode, linked_copy

SIZE = (200, 100)


def box(label, x, width=40, **fields):
    return Thing(label=label, rings=[box_ring((x, 10, width, 60))], **fields)


CUPBOARD = box("storage", 0, 100, score=0.9, rotation=(0, 0, 0, 1), direction="+x")
DOOR, DRAWER = box("door", 10, score=0.9, hinge="left"), box("drawer", 55, score=0.8)


def untracked(items, _):
    return items


def predicted(workspace, photos):
    """Scans, and proposes the cupboard for each new photo. Scenes 0 and 1 are alike."""
    problems = scan(workspace, photos, untracked)
    for number, photo in enumerate(workspace.pool()):
        if not workspace.history(photo.id):
            workspace.save(photo.model_copy(update={"scene": np.eye(9, dtype="f4")[max(number, 1)].tobytes()}))
            workspace.save(Review(iteration=1, photo=photo.id, proposal=[CUPBOARD, DOOR, DRAWER], directions={0: None}))
    workspace.save(Iteration(number=1, state="review"))
    return problems


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number in range(4):
        Image.new("RGB", SIZE, (60 * number, 0, 0)).save(folder / f"{number}.png")
    return folder


@pytest.fixture
def workspace(tmp_path, photos):
    with Workspace(tmp_path / "work") as workspace:
        predicted(workspace, photos)
        yield workspace


@pytest.fixture
def ids(workspace):
    return [photo.id for photo in workspace.pool()]


@pytest.fixture
def http(workspace, photos):
    loop = Loop(workspace, photos, Options(SHIPPED / "parts.safetensors", None, photos.parent / "cache"))
    return TestClient(create_app(loop, Worker(loop)), "http://127.0.0.1:8010")


def say(http, id, route, revision=None, **fields):
    revision = http.get(f"/api/photos/{id}").json()["revision"] if revision is None else revision
    return http.post(f"/api/photos/{id}/{route}", json={"iteration": 1, "revision": revision, **fields})


def drawing(*things):
    return {"things": [thing.model_dump() for thing in things]}


def test_photos_are_known_by_content_and_never_changed(workspace, photos, http, ids):
    say(http, ids[0], "verdict", verdict="perfect")
    say(http, ids[1], "annotation", drawing=drawing(DOOR))
    (photos / "0.png").rename(photos / "renamed.png")
    shutil.copy(photos / "renamed.png", photos / "twin.png")
    (photos / "1.png").unlink()
    Image.new("RGB", SIZE, "blue").save(photos / "0.png")
    Image.new("RGB", SIZE, "green").save(photos / os.fsdecode(b"caf\xe9.png"))
    (photos / "torn.jpg").write_bytes(b"not a photo")
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in photos.iterdir()}
    (problem,) = predicted(workspace, photos)
    assert problem.startswith("Skipped torn.jpg: not an image")
    statuses = {row["name"]: row["status"] for row in http.get("/api/tables/photos").json()}
    waiting = dict.fromkeys(["0.png", "2.png", "3.png", "caf?.png"], "waiting")
    assert statuses == waiting | {"renamed.png": "perfect", "1.png": "annotated"}
    assert http.get(f"/api/photos/{ids[1]}/image").status_code == 200
    assert before == {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in photos.iterdir()}


def test_labels_of_a_large_turned_photo_are_exported_in_its_upright_pixels(workspace, photos, http):
    (exif := Image.Exif())[0x0112] = 6
    (photos / "large.jpg").write_bytes(encode(Image.new("RGB", (2560, 1000)), "JPEG", exif=exif))
    predicted(workspace, photos)
    (photo,) = workspace.select(Photo, "name = 'large.jpg'")
    assert Image.open(workspace.copy_path(photo.id)).size == (500, 1280)
    say(http, photo.id, "direction", index=0, direction="-y")
    say(http, photo.id, "verdict", verdict="perfect")
    (path := photos.parent / "labelled.json").write_bytes(http.get("/api/labelled.json").content)
    (picture,) = read_pictures(path)
    assert picture.photo == photos / "large.jpg" and picture.image.size_wh == (1000, 2560)
    found = dict(picture.annotations)
    assert found["door"].bbox == (20, 20, 80, 120) and found["door"].motion == {"hinge": "left"}
    assert found["storage"].direction == "-y"


def test_a_workspace_that_cannot_be_used_says_why(workspace, photos, tmp_path):
    with pytest.raises(BadInput, match="open in another"):
        Workspace(workspace.folder)
    with pytest.raises(BadInput, match="has other files"):
        Workspace(photos)
    with Workspace(newer := tmp_path / "newer") as future:
        future.sql("PRAGMA user_version = 2")
    with pytest.raises(BadInput, match="format version 2: upgrade"):
        Workspace(newer)
    (newer / "review.sqlite").write_text("torn " * 100)
    with pytest.raises(BadInput, match="cannot be read"):
        Workspace(newer)


def test_a_served_network_of_the_users_own_is_not_replaced_unasked(workspace, photos, models, tmp_path):
    manifest = linked_copy(models, tmp_path / "models", "parts") / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"checkpoint": "', '"checkpoint": "own'))
    with pytest.raises(BadInput, match="name the checkpoint to start from"):
        Loop(workspace, photos, Options(None, manifest.parent, tmp_path))


def test_a_decision_is_on_disk_when_it_is_confirmed_and_a_stale_one_is_refused(workspace, http, ids):
    assert say(http, ids[0], "annotation", 0, drawing=drawing(DOOR), seconds=1e6).status_code == 200
    assert say(http, ids[0], "annotation", 0, drawing=drawing(DRAWER)).status_code == 409
    reader = sqlite3.connect(workspace.folder / "review.sqlite")
    stored = reader.execute("SELECT annotation ->> '$.things[0].label', seconds FROM labelled").fetchall()
    reader.close()
    assert stored == [("door", 600)]
    workspace.save(Iteration(number=1, state="training"))
    assert say(http, ids[1], "verdict", verdict="bad").status_code == 409
    assert http.post("/api/finish", json={"iteration": 1}).status_code == 409


@pytest.mark.parametrize(
    ("route", "fields", "cause"),
    [
        ("verdict", {"verdict": "superb"}, "verdict"),
        ("verdict", {"verdict": "fair", "marks": {"flawed": [0]}}, "the parts are [1, 2]"),
        ("verdict", {"verdict": "perfect", "marks": {"missing": [[1, 1]]}}, "only a fair or bad"),
        ("direction", {"index": 1, "direction": "+x"}, "asks about [0]"),
        ("annotation", {"drawing": drawing(DOOR, box("door", 5, 0))}, "shape 2 (door) encloses no area"),
        ("annotation", {"drawing": {"things": [{"label": "<b>", "rings": DOOR.rings}]}}, '"<b>" is not one of'),
    ],
)
def test_a_bad_decision_names_its_fault_and_changes_nothing(workspace, http, ids, route, fields, cause):
    reply = say(http, ids[0], route, **fields)
    assert reply.status_code == 422 and cause in reply.json()["detail"]
    assert workspace.history(ids[0])[0].revision == 0


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        pytest.param({"Origin": "http://127.0.0.1:8010", "Sec-Fetch-Site": "same-origin"}, 200, id="own page"),
        pytest.param({"Host": "localhost:9000"}, 200, id="tunnel"),
        pytest.param({"Host": "localhost.example.test:8010"}, 403, id="foreign host"),
        pytest.param({"Origin": "http://127.0.0.1:8011"}, 403, id="other port"),
        pytest.param({"Origin": "null"}, 403, id="sandboxed page"),
        pytest.param({"Sec-Fetch-Site": "cross-site"}, 403, id="embedded elsewhere"),
    ],
)
def test_only_the_page_itself_is_answered(http, ids, headers, status):
    assert http.get(f"/api/photos/{ids[0]}/image", headers=headers).status_code == status
    assert http.post("/api/requests", json={}, headers=headers).status_code == status
    assert http.post("/api/requests", content="{}", headers=headers | {"Content-Type": "text/plain"}).status_code == 403


def test_names_stay_text_in_a_csv(workspace, photos, http):
    names = ['=HYPERLINK("x","y").png', "@sum,\n.png", "x'); DROP TABLE photos;--.png"]
    for number, name in enumerate(names):
        (photos / f"{number}.png").rename(photos / name)
    predicted(workspace, photos)
    rows = csv.DictReader(io.StringIO(http.get("/api/tables/photos.csv").text))
    assert [row["name"] for row in rows] == ["3.png", f"'{names[0]}", f"'{names[1]}", names[2]]


def test_bad_photos_of_different_scenes_are_asked_for_first(workspace, http, ids):
    workspace.sql("UPDATE photos SET validation = FALSE")
    for id, verdict in zip(ids, ["bad", "bad", "fair", "bad"], strict=True):
        say(http, id, "verdict", verdict=verdict)
    request_annotations(workspace, 2)
    assert http.get("/api/state").json()["stages"]["annotate"]["waiting"] == [ids[0], ids[3]]


def test_training_takes_labelled_photos_but_none_for_validation(workspace, http, ids):
    assert "nothing to learn from" in http.post("/api/finish", json={"iteration": 1}).json()["detail"]
    workspace.sql("UPDATE photos SET validation = (id = ?)", ids[0])
    say(http, ids[0], "verdict", verdict="perfect")
    say(http, ids[1], "annotation", drawing=drawing(DOOR))
    say(http, ids[2], "verdict", verdict="fair", marks={"flawed": [1]})
    say(http, ids[3], "verdict", verdict="perfect")
    (annotated,), (perfect,) = training_sets(workspace)
    assert (annotated.photo.stem, annotated.trust) == (ids[1], (0, 1, 0))
    assert (perfect.photo.stem, len(perfect.annotations), perfect.trust) == (ids[3], 3, (0.5, 1, 0))


def test_labelme_round_trip(workspace, http, ids):
    for id in ids:
        say(http, id, "verdict", verdict="bad")
    http.post("/api/requests", json={})
    assert http.post("/api/labelme/write", json={}).json()["files"] == 3
    edited, clashing, _untouched = sorted((workspace.folder / "labelme").glob("*.json"))
    for path in (edited, clashing):
        path.write_text(path.read_text().replace('"drawer"', '"Door"'))
    say(http, clashing.stem, "annotation", drawing=drawing(DRAWER))
    http.post("/api/labelme/write", json={})
    reply = http.post("/api/labelme/read", json={}).json()
    assert reply["files"] == 1 and "annotated elsewhere too" in "".join(reply["problems"])
    door, changed, cupboard = workspace.history(edited.stem)[0].annotation.things
    assert (door.hinge, changed.label, cupboard) == ("left", "door", CUPBOARD)
    assert door.bbox_xywh == pytest.approx(DOOR.bbox_xywh, abs=0.6)
    assert workspace.history(clashing.stem)[0].annotation.things == [DRAWER]
    edited.write_text(edited.read_text().replace('"Door"', '"drawer"'))
    assert http.post("/api/labelme/read", json={}).json()["files"] == 1


def test_labelmes_own_examples_name_the_shape_that_we_cannot_use_and_load_once_relabelled(
    workspace, photos, http, data
):
    shutil.copytree(data / "formats" / "labelme", photos, dirs_exist_ok=True, copy_function=shutil.copyfile)
    embedded = json.loads((photos / "apc2016_obj3.json").read_text())["imageData"]
    (photos / "apc2016_obj3.jpg").write_bytes(base64.b64decode(embedded))
    predicted(workspace, photos)
    reply = http.post("/api/labelme/read", json={}).json()
    assert reply["files"] == 0 and len(reply["problems"]) == 5 and all("shape" in line for line in reply["problems"])
    assert '2011_000003.json: we cannot use the shape "person"' in reply["problems"][0]
    for path in photos.glob("*.json"):
        file = json.loads(path.read_text())
        path.write_text(json.dumps(file | {"shapes": [shape | {"label": "door"} for shape in file["shapes"]]}))
    reply = http.post("/api/labelme/read", json={}).json()
    (problem,) = reply["problems"]
    assert reply["files"] == 4 and "primitives.json: shape" in problem


def reviewed(**fields):
    return [Review(iteration=1, photo="", proposal=[CUPBOARD, DOOR, DRAWER], verdict="fair", **fields)]


FAINT = box("door", 150, score=0.1)


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        pytest.param([], [("door", 12), ("drawer", 55)], id="new photo"),
        pytest.param(reviewed(), [("door", 12), ("drawer", 55)], id="no marks: all anew"),
        pytest.param(reviewed(directions={0: "none"}), [], id="nothing opens there"),
    ],
)
def test_proposals_follow_what_the_reviewer_said(history, expected):
    proposal = propose([CUPBOARD, box("door", 12, score=0.9), DRAWER, FAINT], history, SIZE, None)
    assert [(thing.label, thing.bbox_xywh[0]) for thing in proposal if thing.is_part] == expected


@pytest.mark.parametrize(
    ("marks", "candidates", "expected"),
    [
        pytest.param(Marks(flawed=[2]), [DRAWER], [("door", 55, 40)], id="no other outline: the other class"),
        pytest.param(
            Marks(flawed=[2]),
            [DRAWER, DRAWER, DRAWER, *(box("drawer", 55, width, score=0.5) for width in (22, 70, 72, 74))],
            [("drawer", 55, 72)],
            id="the outline that most agree with, but not the refused one",
        ),
        pytest.param(
            Marks(flawed=[2]),
            [box("drawer", 55, 100, score=0.5), box("drawer", 55, 60, score=0.4)],
            [("drawer", 55, 60)],
            id="flawed but not missing: the outline was close",
        ),
        pytest.param(
            Marks(flawed=[2], missing=[(95, 40)]),
            [box("drawer", 55, 100, score=0.4), box("drawer", 58, 60, score=0.5)],
            [("drawer", 55, 100)],
            id="also missing: it was far off",
        ),
        pytest.param(
            Marks(missing=[(150, 40)]),
            [box("door", 112, score=0.5), box("door", 130, score=0.3)],
            [("door", 130, 40)],
            id="a click is near the middle",
        ),
        pytest.param(Marks(missing=[(160, 30)]), [DRAWER, FAINT], [("door", 150, 40)], id="faint, but missed"),
        pytest.param(Marks(missing=[(120, 30)]), [DRAWER, FAINT], [], id="a click alone makes no outline"),
    ],
)
def test_offers_for_marked_places(marks, candidates, expected):
    history = reviewed(marks=marks)
    offers = best_offers(candidates, marked_places(history, SIZE), history, SIZE)
    assert [(thing.label, *thing.bbox_xywh[::2]) for thing in offers] == expected
    proposal = propose([CUPBOARD, box("door", 12, score=0.9)], history, SIZE, offers)
    assert proposal[1] == DOOR.model_copy(update={"kept": True}) and all(offer in proposal for offer in offers)


def test_no_pixel_is_proposed_as_two_parts():
    proposal = propose([DOOR, box("door", 20, 30, score=0.7), DRAWER], [], SIZE, None)
    assert proposal == [DOOR, DRAWER]


def test_a_find_that_is_refused_again_and_again_is_dropped():
    history = [Review(iteration=1, photo="", proposal=[FAINT, DOOR], marks=Marks(flawed=[0, 1]))]
    assert [marked_places(history * times, SIZE) for times in (1, 2, 3)] == [[FAINT, DOOR], [DOOR], []]


def test_an_offer_under_a_repeated_click_is_no_second_place():
    history = [Review(iteration=1, photo="", proposal=[DOOR], marks=Marks(flawed=[0], missing=[(30, 40)]))]
    assert [DOOR in marked_places(history * times, SIZE) for times in (1, 2)] == [True, False]


def test_a_stretch_moves_one_side():
    boxes = [DRAWER.outlined(rings).bbox_xywh for rings in stretched([np.float32(DRAWER.rings[0])], (1.5,))]
    assert sorted(boxes) == [(35, 10, 60, 60), (55, -20, 40, 90), (55, 10, 40, 90), (55, 10, 60, 60)]


def test_a_part_is_continued_behind_a_bar():
    pixels = np.zeros((*SIZE[::-1], 3), np.uint8)
    pixels[10:70, 55:95] = pixels[10:70, 110:140] = 200
    whole = DRAWER.outlined([*DRAWER.rings, box_ring((110, 10, 30, 60))])
    guesses = [DRAWER.outlined(rings) for rings in continued([np.float32(DRAWER.rings[0])], pixels)]
    assert overlaps(guesses, [whole], SIZE).max() > 0.9
    assert len(cut_back([whole], [box("door", 50, 15)], SIZE)[0].rings) == 2


def test_candidates_leave_kept_parts_their_pixels():
    (rest,) = cut_back([box("door", 10, 85), box("door", 12)], [DOOR], SIZE)
    assert rest.bbox_xywh == pytest.approx((50, 10, 45, 60), abs=0.6)


@pytest.mark.parametrize(
    ("finds", "complete", "verdict", "flawed"),
    [
        pytest.param([DOOR, DRAWER], True, "perfect", [], id="exact"),
        pytest.param([box("door", 10, 30), DRAWER], True, "perfect", [], id="IoU 0.75"),
        pytest.param([box("door", 10, 29), DRAWER], True, "fair", [0], id="IoU 0.725"),
        pytest.param([DOOR, box("door", 55)], True, "fair", [1], id="wrong class"),
        pytest.param([DOOR], True, "fair", [], id="one missing"),
        pytest.param([DOOR, DRAWER, box("door", 100)], True, "fair", [2], id="extra"),
        pytest.param([DOOR, DRAWER, box("door", 100)], False, "perfect", [], id="extra, labels incomplete"),
        pytest.param([DOOR, DRAWER, box("door", 11)], False, "fair", [2], id="duplicate"),
        pytest.param([DOOR, DRAWER, box("door", 150)], True, "perfect", [], id="on an ignored part"),
        pytest.param([], True, "bad", [], id="nothing"),
    ],
)
def test_the_rule_for_perfect(finds, complete, verdict, flawed):
    truth = Truth(SIZE, [DOOR, DRAWER, box("__ignore__", 150)], complete, False)
    found, marks = judge(dict(enumerate(finds)), truth, SIZE)
    assert (found, marks.flawed) == (verdict, flawed)


def test_the_simulated_reviewer_names_the_face_that_opens():
    turned = CUPBOARD.model_copy(update={"rotation": Rotation.from_euler("z", 80, degrees=True).as_quat()})
    truth = Truth(SIZE, [CUPBOARD, DOOR], True, False)
    elsewhere = CUPBOARD.model_copy(update={"rings": FAINT.rings})
    assert [direction_of(thing, truth, SIZE) for thing in (CUPBOARD, turned, elsewhere)] == ["+x", "-y", "none"]


def test_validation_scores_classes_apart():
    assert parts_map50([(SIZE, [DOOR, DRAWER], [DOOR, box("door", 55, score=0.5)])]) == pytest.approx(50)
    assert parts_map50([(SIZE, [CUPBOARD], [DOOR])]) is None


def test_sams_outline_loses_its_specks_and_pinholes_but_keeps_a_window():
    door = np.zeros((100, 120), bool)
    door[10:90, 10:90], door[30:60, 30:60] = True, False
    spotted = door.copy()
    spotted[15:85:10, 15], spotted[50:53, 105:108] = False, True
    assert (without_specks(spotted) == door).all()
    assert traced(without_specks(np.zeros_like(door))) == []
