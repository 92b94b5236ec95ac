"""A damaged cache costs only what was damaged."""

import random
import shutil
from concurrent.futures import ProcessPoolExecutor
from logging.handlers import BufferingHandler

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as examples
from hypothesis import strategies as st

from m3h_local import M3HError, predict
from m3h_local.data.images.decode import store_image
from m3h_local.notices import log
from m3h_local.stages.cache.row_store import RowStore
from tests.stages.test_earlier_keys import complete
from tests.support.old_rows import write_old_rows
from tests.support.processes import forks

PAGE = 4096
# Every tenth spills over its page.
ROWS = {
    f"key {n}": {"text": f"text {n} " * 9, "vector": random.Random(n).randbytes(200 if n % 10 else 6000)}
    for n in range(300)
}


def overwritten(content, start, filling):
    return content[:start] + filling + content[start + len(filling) :]


def middle(content):
    return content.index(b"text 155 ") // PAGE * PAGE


# With the least share of the rows that each must leave.
DAMAGE = {
    "cut in half": (lambda own: own[: len(own) // 2 + 100], 0.4),
    "header overwritten": (lambda own: overwritten(own, 0, b"not a database" * 10), 1),
    "first pages zeroed": (lambda own: overwritten(own, 0, bytes(3 * PAGE)), 1),
    "version overwritten": (lambda own: overwritten(own, 60, b"text"), 1),
    "a page zeroed": (lambda own: overwritten(own, middle(own), bytes(PAGE)), 0.9),
    "a page of noise": (lambda own: overwritten(own, middle(own), random.Random(0).randbytes(PAGE)), 0.9),
    "a letter changed": (lambda own: own.replace(b"text 155 ", b"text 551 "), 0.99),
    "all zeroed": (lambda own: bytes(len(own)), 0),
}


def damaged_store(folder, damage, *, version=3):
    store = RowStore(folder / "stage" / "rows.sqlite")
    store.put(ROWS) if version == 3 else write_old_rows(store.path, ROWS, version)
    store.path.write_bytes(damage(store.path.read_bytes()))
    return store


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("kind", DAMAGE)
def test_what_can_be_read_is_kept_with_one_notice(tmp_path, caplog, kind, version):
    damage, share = DAMAGE[kind]
    store = damaged_store(tmp_path, damage, version=version)
    kept = store.get(list(ROWS))
    assert kept.items() <= ROWS.items() and len(kept) >= share * len(ROWS)
    assert store.put(ROWS) == store.get(list(ROWS)) == ROWS
    assert caplog.text.count("was damaged") == 1
    assert sorted(path.name for path in store.path.parent.iterdir()) == ["rows.lock", "rows.sqlite"]


@pytest.mark.parametrize("kind", ["cut in half", "first pages zeroed", "a page zeroed"])
def test_rows_from_before_checksums_are_kept_whole_or_not_at_all(tmp_path, kind):
    damage, share = DAMAGE[kind]
    store = damaged_store(tmp_path, damage, version=1)
    kept = store.get(list(ROWS), formats=[1])
    assert kept.items() <= ROWS.items() and len(kept) >= share * len(ROWS) - 1


@examples(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.randoms(use_true_random=True), st.sampled_from([1, 8, 300, 9000]), st.booleans())
def test_no_damage_stops_the_store_or_changes_a_row(tmp_path_factory, chance, length, is_noise):
    def damage(content):
        filling = chance.randbytes(length) if is_noise else bytes(length)
        return overwritten(content, chance.randrange(chance.choice([3 * PAGE, len(content)])), filling)

    store = damaged_store(tmp_path_factory.mktemp("cache"), damage)
    assert store.get(list(ROWS)).items() <= ROWS.items()
    assert store.put(ROWS) == store.get(list(ROWS)) == ROWS


def test_the_file_of_a_newer_release_is_not_taken_for_damage(tmp_path):
    store = damaged_store(tmp_path, lambda own: overwritten(own, 63, b"\x04"))
    with pytest.raises(M3HError, match="newer m3h"):
        store.get(["a"])


def meet(path, name, barrier):
    log.addHandler(notices := BufferingHandler(100))
    barrier.wait()
    store = RowStore(path, keeps_damaged=True)
    found = len(store.get(list(ROWS)))
    store.put({name: {"text": name}})
    return found, len(notices.buffer)


@pytest.mark.slow
def test_processes_that_meet_the_damage_at_once_mend_it_once(tmp_path):
    store, names = damaged_store(tmp_path, DAMAGE["first pages zeroed"][0]), list("abc")
    with forks.Manager() as manager, ProcessPoolExecutor(3, forks) as pool:
        met = sorted(pool.map(meet, [store.path] * 3, names, [manager.Barrier(3)] * 3))
    assert met == [(300, 0), (300, 0), (300, 1)]
    assert sorted(store.get(names)) == names and len(list(store.path.parent.glob("*.damaged-*"))) == 1


def test_the_teachers_damaged_file_is_kept_and_its_readable_replies_serve(configure, memes, teacher):
    settings = configure({"reasoner.engine": "openai"})
    paid, path = complete(memes, settings), settings.cache / "teacher" / "rows.sqlite"
    path.write_bytes(damaged := overwritten(path.read_bytes(), 0, bytes(PAGE)))
    assert complete(memes, settings.updated({"teacher.max_requests": 0})) == paid
    assert [own.read_bytes() for own in path.parent.glob("*.damaged-*")] == [damaged]


def swap_kind(path):
    if path.is_dir():
        shutil.rmtree(path)
        path.write_text("mine")
    else:
        path.unlink(missing_ok=True)
        path.mkdir()
        (path / "notes").write_text("mine")


@pytest.mark.slow
def test_a_job_gives_the_same_labels_over_a_wrecked_cache(settings, run, memes):
    def labels():
        return [
            (row.labels, row.ocr_text, row.error) for row in predict(pictures, run=run, settings=settings)
        ]

    pictures = [{"image": {"bytes": path.read_bytes()}} for path in sorted(memes.rglob("*.*"))]
    expected, cache = labels(), settings.cache
    for path in cache.glob("*/maps"):
        swap_kind(path)
    for place in ("ocr", "reasoning/rows.sqlite", "reposts/rows.sqlite-journal", "images", "revisions"):
        swap_kind(cache / place)
    (cache / "embedding" / "rows.sqlite").write_bytes(bytes(5000))
    (cache / "encoding" / "rows.sqlite").write_bytes((cache / "encoding" / "rows.sqlite").read_bytes()[:5000])
    (cache / "classification" / "rows.sqlite").write_text("overwritten")
    assert labels() == expected and not any(error for *_, error in expected)
    assert next(cache.glob("ocr.damaged-*")).read_text() == "mine"


def test_a_folder_in_place_of_a_stored_picture_makes_way(tmp_path):
    swap_kind(store_image(b"a picture", tmp_path))
    assert store_image(b"a picture", tmp_path).read_bytes() == b"a picture"
