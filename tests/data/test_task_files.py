"""Codebooks as people write them."""

import json

import pandas
import pytest

from m3h_local import M3HError
from m3h_local.data.task_files import load_task

LABELS = {"cat": "Cats, or “kittens”.", "hot dog": "Sausages; buns.", "NA": ""}


@pytest.fixture
def task_from(tmp_path):
    def read(content, name="pets.toml", encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return load_task(tmp_path / name)

    return read


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
@pytest.mark.parametrize(
    "header", [("label", "definition"), ("Code", "Description"), ("Labels ", "Definitions")]
)
def test_a_table_of_labels_and_definitions_is_a_task(tmp_path, suffix, header):
    frame, path = pandas.DataFrame(LABELS.items(), columns=header), tmp_path / f"pets{suffix}"
    frame.to_excel(path) if suffix == ".xlsx" else frame.to_csv(path, sep="\t" if suffix == ".tsv" else ";")
    task = load_task(path)
    assert (task.name, list(task.labels.items()), task.aliases) == ("pets", list(LABELS.items()), {})


def test_a_codebook_s_codes_stand_for_its_labels(task_from):
    task = task_from("Our codebook\n\ncode,label,definition\n1.0,cat,NA\n2,dog,NA\n", "pets.csv")
    assert (task.labels, task.aliases) == ({"cat": "", "dog": ""}, {"1": "cat", "2": "dog"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\na,cat\nb,dog\n", "needs the columns label and definition, but has text, label"),
        ("label,definition\ncat,a\ndog,b\nCat,c\n", "'Cat' twice, in line 2 and line 4"),
        ("label,definition\ncat,a\n,b\n", "line 3: its label is blank"),
        ("label,definition\ncat,a\n", "at least two labels"),
        ("label,definition\ncat,Pets\ndog,pets.\n", "'cat' and 'dog' the same definition"),
    ],
)
def test_a_bad_codebook_names_its_fault(task_from, content, message):
    with pytest.raises(M3HError, match=message):
        task_from(content, "pets.csv")


@pytest.mark.parametrize("twin", ["About house-pets.", " about HOUSE  pets", "“About house pets!”"])
def test_two_labels_with_one_definition_are_refused(task_from, twin):
    with pytest.raises(M3HError, match="'a' and 'c' the same definition"):
        task_from(f'name = "t"\n[labels]\na = "About house-pets."\nb = "Food"\nc = "{twin}"\n')


@pytest.mark.parametrize("pair", [("", ""), ("-", "-"), ("काम", "कम"), ("age < 18", "age > 18")])
def test_definitions_that_are_blank_or_differ_by_a_sign_are_no_twins(task_from, pair):
    task = task_from('name = "t"\n[labels]\na = "{}"\nb = "{}"\n'.format(*pair))
    assert tuple(task.labels.values()) == pair


def test_the_twins_of_a_stored_run_still_load(tmp_path):
    labels = {"a": "Pets.", "b": "Pets."}
    (tmp_path / "manifest.json").write_text(json.dumps({"task": {"name": "t", "labels": labels}}))
    assert load_task(tmp_path).labels == labels


@pytest.mark.parametrize(
    ("line", "label", "definition"),
    [
        ("cat = “Cats, mostly.”", "cat", "Cats, mostly."),
        ("“big cat” = ‘Lions’  # and tigers", "big cat", "Lions"),
        ('big cat = "Lions"', "big cat", "Lions"),
        ('café = "Coffee"', "café", "Coffee"),
        ("cat = Cats that aren't big", "cat", "Cats that aren't big"),
        ('cat: "Cats"', "cat", "Cats"),
        ('cat = "Says "meow" a lot",', "cat", 'Says "meow" a lot'),
    ],
)
@pytest.mark.parametrize("rest", ["", '\nfish = "Fish"\n'])
def test_a_line_that_is_not_toml_is_shown_as_it_should_be(task_from, line, label, definition, rest):
    top = 'name = "t"\n[labels]\ndog = "Dogs"\n'
    with pytest.raises(M3HError, match="Line 4 is") as refusal:
        task_from(top + line + rest)
    assert task_from(top + str(refusal.value).partition("Write it as: ")[2]).labels[label] == definition


@pytest.mark.parametrize("line", ['dog = "Again"', 'cat = "Goes on\nin the next line"'])
def test_no_line_is_proposed_that_would_not_mend_the_file(task_from, line):
    with pytest.raises(M3HError, match=r"Line 4 is: .*\nRemove or correct it"):
        task_from(f'name = "t"\n[labels]\ndog = "Dogs"\n{line}\n')


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_task_file_from_notepad(task_from, encoding):
    task = task_from('name = "t"\r\n[labels]\r\na = "café"\r\nb = "tea"\r\n', "t.toml.txt", encoding)
    assert task.labels == {"a": "café", "b": "tea"}
