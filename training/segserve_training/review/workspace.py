"""The workspace: a folder with one SQLite file, copies of the photos, and each iteration's model."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from segserve.errors import BadInput, SegserveError
from segserve_training.review.records import Iteration, Photo, Review, Row, Spares

FORMAT_VERSION = 1
DATABASE = "review.sqlite"
SCHEMA = f"""
BEGIN;
CREATE TABLE photos (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, width INTEGER NOT NULL, height INTEGER NOT NULL,
    validation INTEGER NOT NULL, scene BLOB
);
CREATE TABLE iterations (
    number INTEGER PRIMARY KEY, state TEXT NOT NULL, retrained INTEGER NOT NULL, score REAL, score_to_beat REAL,
    validated_on INTEGER NOT NULL, promoted INTEGER NOT NULL, release INTEGER, seconds REAL NOT NULL
);
CREATE TABLE reviews (
    iteration INTEGER NOT NULL REFERENCES iterations, photo TEXT NOT NULL REFERENCES photos, revision INTEGER NOT NULL,
    verdict TEXT, automatic INTEGER NOT NULL, requested INTEGER NOT NULL, seconds REAL NOT NULL,
    directions TEXT NOT NULL, marks TEXT, annotation TEXT, proposal TEXT NOT NULL,
    PRIMARY KEY (photo, iteration)
);
CREATE INDEX reviews_by_iteration ON reviews (iteration);
CREATE TABLE spares (photo TEXT PRIMARY KEY REFERENCES photos, things TEXT NOT NULL);
CREATE TABLE handouts (file TEXT PRIMARY KEY, digest TEXT NOT NULL, drawing TEXT);
CREATE VIEW labelled AS SELECT * FROM reviews WHERE verdict = 'perfect' OR annotation IS NOT NULL;
INSERT INTO iterations VALUES (1, 'predicting', 0, NULL, NULL, 0, 0, NULL, 0);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
TABLES: dict[type[Row], str] = {Photo: "photos", Iteration: "iterations", Review: "reviews", Spares: "spares"}
AS_JSON = {"proposal", "directions", "marks", "annotation", "things"}


class Conflict(SegserveError):
    """The workspace is no longer as the caller last saw it."""

    status = 409


class Workspace:
    """Safe to share between threads. A write is on disk when it returns. One process has it open at a time."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._turn = folder, threading.RLock()
        if not (folder / DATABASE).exists() and any(folder.glob("[!.]*")):
            raise BadInput(f"{folder} has other files in it: name a new or empty folder", "--workspace")
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(folder / ".lock", timeout=0, thread_local=False))
                self._db = sqlite3.connect(folder / DATABASE, isolation_level=None, check_same_thread=False)
                stack.callback(self._db.close)
                self._prepare()
            except Timeout:
                raise BadInput(f"{folder} is open in another `segserve review`", "--workspace") from None
            except sqlite3.DatabaseError as error:
                raise BadInput(f"{folder / DATABASE} cannot be read ({error})", "--workspace") from None
            self._closing = stack.pop_all()

    def _prepare(self) -> None:
        self._db.row_factory = sqlite3.Row
        if (version := self.value("PRAGMA user_version")) > FORMAT_VERSION:
            raise BadInput(f"{self.folder} has format version {version}: upgrade segserve", "--workspace")
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        if not version:
            self._db.executescript(SCHEMA)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._turn:
            self._closing.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, and no other thread in between. It may be nested."""
        with self._turn:
            if self._db.in_transaction:
                yield
                return
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield

    def sql(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self._turn:
            return self._db.execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        """The first column of the first row, if there is one."""
        return next((row[0] for row in self.sql(query, *values)), None)

    def select[R: Row](self, kind: type[R], where: str = "TRUE", *values: Any) -> list[R]:
        rows = self.sql(f"SELECT * FROM {TABLES[kind]} WHERE {where}", *values)
        return [kind(**{k: json.loads(v) if v and k in AS_JSON else v for k, v in dict(row).items()}) for row in rows]

    def save(self, row: Row) -> None:
        fields = dict(row) | {
            name: None if value is None else json.dumps(value, separators=(",", ":"))
            for name, value in row.model_dump(include=AS_JSON).items()
        }
        names, slots = ", ".join(fields), ", ".join("?" * len(fields))
        query = f"INSERT INTO {TABLES[type(row)]} ({names}) VALUES ({slots}) ON CONFLICT DO UPDATE SET ({names}) = "
        self.sql(f"{query}({slots})", *fields.values(), *fields.values())

    @property
    def iteration(self) -> Iteration:
        """The current one."""
        return self.select(Iteration, "TRUE ORDER BY number DESC LIMIT 1")[0]

    def photo(self, id: str) -> Photo:
        if not (found := self.select(Photo, "id = ?", id)):
            raise BadInput(f"the workspace has no photo {id:.40}")
        return found[0]

    def pool(self) -> list[Photo]:
        """The photos without labels."""
        return self.select(Photo, "id NOT IN (SELECT photo FROM labelled) ORDER BY name, id")

    def history(self, photo: str) -> list[Review]:
        """A photo's reviews, oldest first."""
        return self.select(Review, "photo = ? ORDER BY iteration", photo)

    def latest(self) -> list[tuple[Photo, Review]]:
        """Each photo that has been predicted or annotated, with its last review."""
        photos = self.select(Photo, "TRUE ORDER BY name, id")
        last = "(photo, iteration) IN (SELECT photo, max(iteration) FROM reviews GROUP BY photo)"
        reviews = {review.photo: review for review in self.select(Review, last)}
        return [(photo, reviews[photo.id]) for photo in photos if photo.id in reviews]

    def copy_path(self, photo: str) -> Path:
        return self.folder / "photos" / f"{photo}.jpg"

    def model_path(self, iteration: int) -> Path:
        """The checkpoint that an iteration trained; 0 is the one that the loop started from."""
        return self.folder / "models" / f"review-{iteration}.safetensors"

    def outliner_path(self, iteration: int) -> Path:
        """There is none from an iteration whose annotations had too few masks."""
        return self.folder / "models" / f"outliner-{iteration}.safetensors"
