import socket
import threading
from functools import partial

import pytest
from PIL import Image

from m3h_local import M3HError
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.files import file_digest
from m3h_local.records import Meme
from m3h_local.stages.cache.row_store import RowStore
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reasoning import rate_limit
from m3h_local.stages.reasoning.teacher import MAX_CONSECUTIVE_FAULTS
from tests.support.invented import anxiety_rows, read_rows, write_rows
from tests.support.teacher_server import ANSWER, KEY, Allowance, completion, failure


def pictured(folder, number):
    """A labelled table without reasoning, whose pictures are 100, 101... pixels wide."""
    rows = anxiety_rows()[:number]
    for width, row in enumerate(rows, start=100):
        del row["reasoning"]
        row["image"] = f"{width}.png"
        Image.new("RGB", (width, 40), "white").save(folder / row["image"])
    return write_rows(folder / "pictured.jsonl", rows)


@pytest.fixture
def ask(m3h, teacher, run, tmp_path):
    def predict(number, *settings):
        out, flags = tmp_path / "out.jsonl", [f"--set=teacher.{setting}" for setting in settings]
        result = m3h(
            "predict", pictured(tmp_path, number), "--run", run, "--out", out, "--reasoner", "openai", *flags
        )
        result.rows = read_rows(out) if result.code != 2 else None
        return result

    return predict


@pytest.mark.slow
def test_each_meme_gets_its_own_sections_and_is_paid_for_once(ask, teacher):
    first = ask(6, "model=other", "top_p=0.5", "temperature=")
    assert first.code == 0
    assert [row["cause_effect"] for row in first.rows] == [f"A picture {100 + n} wide." for n in range(6)]
    assert {(row["mental_state"], row["reasoning_source"]) for row in first.rows} == {
        ("Unable to rest.", "openai:other")
    }
    assert f"6 images will leave this machine for other at {teacher.address}" in first.err
    assert "600 prompt and 120 completion tokens" in first.err
    request = teacher.requests[0]
    assert (request["model"], request["top_p"], "temperature" in request) == ("other", 0.5, False)
    assert "anxi" not in request["messages"][0]["content"][0]["text"].lower()

    again = ask(7, "model=other", "top_p=0.5", "temperature=")
    assert "1 image will leave" in again.err
    assert len(teacher.requests) == 7
    assert again.rows[:6] == first.rows


def test_the_notice_comes_before_the_first_image_leaves(ask, teacher, caplog):
    said = []
    teacher.script[100] = [lambda: said.append(caplog.text)]
    ask(2)
    assert "2 images will leave this machine" in said[0]


def test_requests_overlap_up_to_the_concurrency(ask, teacher):
    together = threading.Barrier(3, timeout=30)

    def meet():
        together.wait()

    teacher.script = {width: [meet] for width in range(101, 107)}
    assert ask(7, "concurrency=3").code == 0
    assert teacher.most_open == 3


def test_an_answer_is_stored_while_an_earlier_request_is_still_open(ask, teacher, monkeypatch):
    stored, put, waited = threading.Event(), RowStore.put, []

    def watched(self, results):
        found = put(self, results)
        if "102 wide" in str(results):
            stored.set()
        return found

    monkeypatch.setattr(RowStore, "put", watched)
    teacher.script[101] = [lambda: waited.append(stored.wait(30))]
    assert ask(3).code == 0
    assert waited == [True]


@pytest.mark.slow
def test_rate_limits_server_errors_and_time_outs_are_retried(ask, teacher):
    teacher.script = {
        100: [failure(429, "rate_limit_exceeded")] * 2,
        101: [failure(500, None)],
        102: [teacher.hang],
    }
    assert ask(3, "timeout=2").code == 0
    assert [sum(image.width == width for image in teacher.images) for width in (100, 101, 102)] == [3, 2, 2]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (failure(503, None, "Come back later."), "503: Come back later"),
        (failure(400, "invalid_image_format", f"Bad image from {KEY}."), "400: Bad image from [key]"),
        ((200, {"choices": []}), "did not answer with a chat completion"),
        ((200, "<html>"), "did not answer with a chat completion"),
        (None, "did not answer in 2 s"),
    ],
)
@pytest.mark.slow
def test_a_fault_fails_its_row_and_is_not_cached(ask, teacher, reply, cause):
    teacher.script[101] = [reply or teacher.hang]
    result = ask(3, "retries=0", "timeout=2")
    assert (result.code, [row["status"] for row in result.rows]) == (3, ["ok", "error", "ok"])
    assert cause in result.rows[1]["error"]
    assert ask(3).code == 0
    assert len(teacher.requests) == 4


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (completion(None, refusal="I'm sorry, I can't assist with that."), "refused"),
        (completion("I'm sorry, but I can't help with this image."), "refused"),
        (completion(None, finish_reason="content_filter"), "refused"),
        (failure(400, "content_policy_violation", "Sorry."), "refused"),
        (completion("Please talk to someone you trust."), "lacks the three sections"),
    ],
)
@pytest.mark.slow
def test_a_refusal_is_a_status_and_is_asked_again_only_on_request(ask, teacher, tmp_path, reply, cause):
    teacher.script[101] = [reply]
    for _ in range(2):
        result = ask(2)
        row = result.rows[1]
        assert (result.code, row["status"], row["reasoning_source"]) == (3, "error", None)
        assert cause in row["error"]
        assert row["cause_effect"] == row["figurative_understanding"] == row["mental_state"] == ""
    assert len(teacher.requests) == 2
    assert b"orry" not in (tmp_path / "cache" / "teacher" / "rows.sqlite").read_bytes()
    assert ask(2, "retry_refusals=true").code == ask(2).code == 0
    assert len(teacher.requests) == 3


@pytest.mark.parametrize(("concurrency", "says_how_long"), [(4, True), (32, True), (4, False)])
@pytest.mark.slow
def test_the_lowest_rate_tier_slows_the_command_and_loses_no_row(
    configure, teacher, tmp_path, monkeypatch, caplog, concurrency, says_how_long
):
    # A minute passes in a tenth of a second.
    monkeypatch.setattr(rate_limit, "FIRST_PAUSE", rate_limit.FIRST_PAUSE / 600)
    teacher.allowance = Allowance(tokens=30_000, seconds=0.1, each=5000, says_how_long=says_how_long)
    paths = [tmp_path / f"{width}.png" for width in range(100, 300)]
    for path in paths:
        Image.new("RGB", (int(path.stem), 8)).save(path)
    memes = [
        Meme(own.stem, image=str(own), image_hash=file_digest(own), ocr_source="supplied") for own in paths
    ]
    settings = configure(
        {"reasoner.engine": "openai", "teacher.concurrency": concurrency, "teacher.retries": 0}
    )
    done = Pipeline(settings).read(memes)
    assert [meme.sections.cause_effect for meme in done] == [f"A picture {own.stem} wide." for own in paths]
    assert teacher.allowance.refusals > 0
    assert caplog.text.count("slows to that rate") == 1


@pytest.mark.parametrize("wait", ["1", "86400000"])
def test_a_rate_limit_that_does_not_lift_stops_the_command_and_keeps_its_replies(
    ask, teacher, monkeypatch, wait
):
    monkeypatch.setattr(rate_limit, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(rate_limit, "PATIENCE", 0.2)
    refusal = (*failure(429, "rate_limit_exceeded", "Requests per day."), {"retry-after-ms": wait})
    teacher.script = {width: [refusal] * 99 for width in range(101, 106)}
    result = ask(6)
    assert (result.code, "does not lift" in result.err, "Requests per day" in result.err) == (2, True, True)
    teacher.script, teacher.requests = {}, []
    assert (ask(6).code, len(teacher.requests)) == (0, 5)


def test_declining_to_name_a_person_is_no_refusal(ask, teacher):
    teacher.script[100] = [completion("I'm unable to identify people.\n" + ANSWER.format(width=1))]
    assert ask(1).rows[0]["cause_effect"] == "A picture 1 wide."


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (failure(429, "insufficient_quota"), "quota is spent"),
        (failure(404, "model_not_found"), "teacher.model"),
        (failure(403, "model_not_found", "Project p does not have access to model gpt-4o"), "teacher.model"),
        (failure(403, "unsupported_country_region_territory"), "does not serve your region"),
        (failure(403, None, "Not for sk-te***cdef."), "forbids the request (403: Not for [key])"),
        (failure(429, "rate_limit_exceeded", "Request too large for gpt-4o"), "Lower teacher.max_tokens"),
        (failure(307, None), "teacher.base_url"),
        (failure(400, "unsupported_value", param="temperature"), "--set teacher.temperature="),
    ],
)
def test_a_fault_of_the_set_up_stops_after_one_request(ask, teacher, reply, advice):
    teacher.script[100] = [reply] * 9
    result = ask(6)
    assert (result.code, len(teacher.requests)) == (2, 1)
    assert advice in result.err
    assert "OPENAI_API_KEY" not in result.err


@pytest.mark.parametrize(("key", "requests"), [("sk-wrong-0123456789", 1), ("", 0), ("sk-wrong-01\n23", 0)])
def test_a_bad_key_stops_at_once_and_is_not_shown(ask, teacher, monkeypatch, key, requests):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    result = ask(6)
    assert (result.code, len(teacher.requests)) == (2, requests)
    assert "OPENAI_API_KEY" in result.err
    assert "sk-wrong" not in result.err


def test_answers_before_a_spent_quota_or_the_cap_are_kept(ask, teacher):
    teacher.script[102] = [failure(429, "insufficient_quota")]
    assert (ask(6, "concurrency=1").code, len(teacher.requests)) == (2, 3)
    capped = ask(6, "max_requests=3")
    assert (capped.code, len(teacher.requests)) == (2, 6)
    assert "leaves 1 image unasked" in capped.err
    assert (ask(6).code, len(teacher.requests)) == (0, 7)


def test_a_server_that_is_absent_or_always_fails_stops_the_command(ask, teacher):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        result = ask(3, f"base_url=http://127.0.0.1:{silent.getsockname()[1]}/v1", "retries=0")
    assert (result.code, "cannot be reached" in result.err) == (2, True)
    teacher.script = {width: [failure(500, None)] for width in range(100, 120)}
    assert (ask(20, "retries=0").code, len(teacher.requests)) == (2, MAX_CONSECUTIVE_FAULTS)


def test_a_picture_leaves_as_a_jpeg_without_its_metadata(m3h, teacher, run, tmp_path):
    exif = Image.Exif()
    exif[0x013B] = "The photographer"
    Image.new("RGB", (5000, 500)).save(tmp_path / "a.jpg", exif=exif, comment="Private")
    m3h("predict", tmp_path / "a.jpg", "--run", run, "--out", tmp_path / "o.csv", "--reasoner", "openai")
    (image,) = teacher.images
    assert (image.format, image.width, dict(image.getexif())) == ("JPEG", 2048, {})
    assert "comment" not in image.info


@pytest.mark.slow
def test_only_the_command_itself_can_ask_for_the_teacher(m3h, teacher, tmp_path, config_file):
    table, run = pictured(tmp_path, 12), tmp_path / "run"
    trained = m3h(
        "train",
        "--task",
        "anxiety",
        "--train",
        table,
        "--head",
        "linear",
        "--out",
        run,
        "--reasoner",
        "openai",
    )
    assert (trained.code, len(teacher.requests)) == (0, 12)
    assert KEY not in trained.out + trained.err
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())

    predict = partial(m3h, "predict", pictured(tmp_path, 13), "--run", run, "--out", tmp_path / "out.jsonl")
    assert predict().code == 0
    config_file.write_text(config_file.read_text() + 'reasoner.engine = "openai"\n')
    refused = predict()
    assert (refused.code, "--reasoner openai" in refused.err) == (2, True)
    assert len(teacher.requests) == 12


@pytest.mark.parametrize(
    "address", ["http://me:secret@127.0.0.1/v1", "http://127.0.0.1/v1?key=secret", "secret"]
)
def test_an_address_that_would_put_a_secret_in_a_run_is_refused(ask, address):
    result = ask(1, f"base_url={address}")
    assert (result.code, "teacher.base_url" in result.err, "secret" in result.err) == (2, True, False)


WHOLE = "Cause-Effect: A phone.\nFigurative Understanding: Irony.\nMental State: Tense."


def taught(configure, tmp_path, number, **values):
    settings = configure(
        {"reasoner.engine": "openai"} | {f"teacher.{key}": own for key, own in values.items()}
    )
    return Pipeline(settings).read(load(pictured(tmp_path, number), load_task("anxiety"), settings).memes)


@pytest.mark.parametrize(
    "reply",
    [
        completion("", finish_reason="length"),
        completion(None),
        completion(WHOLE, finish_reason="length"),
        completion(f"<think>{WHOLE}"),
    ],
)
def test_replies_that_are_cut_short_stop_the_job_and_are_not_cached(configure, teacher, tmp_path, reply):
    teacher.script = {100 + number: [reply] for number in range(24)}
    with pytest.raises(M3HError, match=r"max_tokens=2400, or .* teacher\.reasoning_effort=none"):
        taught(configure, tmp_path, 24, concurrency=16, reasoning_effort="low")
    assert len(teacher.requests) == 10
    teacher.script = {}
    assert all(meme.sections.text for meme in taught(configure, tmp_path, 12))
    assert len(teacher.requests) == 22


def test_the_advice_leaves_out_what_was_already_sent(configure, teacher, tmp_path):
    teacher.script[100] = [completion("", finish_reason="length")]
    (meme,) = taught(configure, tmp_path, 1)
    assert "teacher.max_tokens=2400" in meme.error and "reasoning_effort" not in meme.error


def test_replies_of_the_former_default_are_pointed_out_once(configure, teacher, tmp_path, caplog):
    taught(configure, tmp_path, 2, model="gpt-4o")
    for _ in range(2):
        taught(configure, tmp_path, 3)
    assert caplog.text.count("replies of gpt-4o for 2 images") == caplog.text.count("replies of gpt-4o") == 1


def test_a_server_that_refuses_the_newer_limit_gets_the_older(configure, teacher, tmp_path):
    teacher.script[100] = [
        failure(400, None, "Unrecognized request argument supplied: max_completion_tokens")
    ]
    assert all(meme.sections.text for meme in taught(configure, tmp_path, 2))
    limits = [(own["max_tokens"], own.get("max_completion_tokens")) for own in teacher.requests]
    assert limits == [(600, 600), (600, None), (600, None)]


def test_thinking_is_dropped_whether_or_not_it_was_opened(configure, teacher, tmp_path):
    thought = "I'm sorry, I can't.</think>Mental State: Calm.</think>"
    teacher.script = {100: [completion(f"<think>{thought}{WHOLE}")], 101: [completion(thought + WHOLE)]}
    assert [meme.sections.text for meme in taught(configure, tmp_path, 2)] == ["A phone. Irony. Tense."] * 2


def test_effort_is_in_the_key_only_when_it_is_sent(configure, teacher, tmp_path):
    for values in (
        {},
        {"reasoning_effort": "none"},
        {"model": "gpt-4o"},
        {"model": "gpt-4o", "reasoning_effort": ""},
        {"reasoning_effort": "low"},
    ):
        taught(configure, tmp_path, 1, **values)
    assert [own.get("reasoning_effort") for own in teacher.requests] == ["none", None, "low"]


def test_both_names_of_the_limit_are_sent_until_the_older_is_refused(configure, teacher, tmp_path):
    teacher.script[100] = [failure(400, "unsupported_parameter", "Use the other.", "max_tokens")]
    assert all(meme.sections.text for meme in taught(configure, tmp_path, 2))
    limits = [(own.get("max_tokens"), own["max_completion_tokens"]) for own in teacher.requests]
    assert limits == [(600, 600), (None, 600), (None, 600)]
