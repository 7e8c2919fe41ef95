"""The demo, with the real model."""

import json

import pytest
from typer.testing import CliRunner

from magic_vdb.cli import app, texts
from magic_vdb.encoders import SentenceTransformersEncoder


def test_the_demo_compares_three_searches_of_the_same_pages():
    result = CliRunner().invoke(app, ["demo", "--pages", "200", "--json"])
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    exact, recipe, ours = report["rows"]
    assert (report["pages"], report["passages"]) == (200, 25)
    assert exact["scanned_bytes"] == exact["memory_bytes"] == exact["stored_bytes"] > 512 * 200 * 180
    assert recipe["memory_bytes"] == recipe["stored_bytes"] - exact["stored_bytes"] == 200 * 32 * 512
    assert recipe["agreement"] >= ours["agreement"] > 0.9
    assert exact["stored_bytes"] / 20 < ours["memory_bytes"] < recipe["memory_bytes"]
    # What is rescored counts as read.
    assert ours["scanned_bytes"] > exact["scanned_bytes"] * 10 / 200


def test_the_encoder_reads_a_long_page_to_its_end():
    encoder = SentenceTransformersEncoder("colbert-ir/colbertv2.0")
    long, short = encoder.encode_pages(["word " * 400, "word"])
    assert (long.shape, short.shape) == ((403, 128), (4, 128))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_folder_is_read_however_its_files_were_saved(tmp_path, encoding):
    text = "The caf\xe9 on the corner serves a cr\xe8me br\xfbl\xe9e,\r\n\r\nand its d\xe9cor is na\xefve but charming."
    (tmp_path / "NOTES.TXT").write_bytes(text.encode(encoding))
    (tmp_path / "empty.md").touch()
    (tmp_path / "photo.png").write_bytes(b"\x89PNG")
    assert texts.read_passages(tmp_path, 10) == [" ".join(text.split())]


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "has no text"), ("a few words", "too little text"), ("cr\xe8me br\xfbl\xe9e", "not UTF-8")],
)
def test_a_folder_without_usable_text_is_a_plain_error(tmp_path, content, message):
    (tmp_path / "a.txt").write_text(content, encoding="cp1252")
    result = CliRunner().invoke(app, ["demo", str(tmp_path)])
    assert (result.exit_code, message in result.stderr) == (1, True)
