"""What is read from a file is what a person sees in it."""

from zipfile import ZipFile

import numpy as np
import pytest

from magic_vdb import FileError
from magic_vdb.documents import files, folders
from magic_vdb.documents.text import read_text, tidied
from magic_vdb.encoders.splitting import pieces
from tests.documents import pdfs

OFFICE = "http://schemas.openxmlformats.org"
TYPED = "/Subtype /Widget /T (name) /FT /Tx /V (Zebra)"


@pytest.mark.parametrize(
    ("annotation", "appearance", "form", "seen"),
    [
        (TYPED, "Zebra", "", "Zebra"),
        (TYPED, "", "", "Zebra"),
        (TYPED, "", "/NeedAppearances true", "Zebra"),
        (f"{TYPED} /Ff 8192", "", "", "*****"),
        (f"{TYPED} /F 2", "Zebra", "", ""),
        (f"{TYPED} /F 32", "Zebra", "", ""),
        ("/Subtype /Widget /T (name) /FT /Ch /Ff 131072 /Opt [[(z) (Zebra)]] /V (z)", "", "", "Zebra"),
        ("/Subtype /FreeText /Contents (Zebra)", "Zebra", "", "Zebra"),
        ("/Subtype /FreeText /Contents (Zebra)", "", "/Fields []", "Zebra"),
        ("/Subtype /Stamp", "Zebra", "", "Zebra"),
    ],
)
def test_fields_and_annotations_are_on_the_page_if_a_viewer_shows_them(tmp_path, annotation, appearance, form, seen):
    path = pdfs.write(tmp_path / "form.pdf", ["Name:"], annotation, appearance, form)
    [drawn], [read] = files.sheets(path, 300), files.sheets(path, None)
    assert tidied(drawn.text) == tidied(read.text) == f"Name: {seen}".strip()
    assert drawn.image.size == (300, 200)
    assert (np.asarray(drawn.image.convert("L"))[100:] < 128).any() == bool(seen)


def test_a_form_that_only_adobe_draws_is_refused(tmp_path):
    path = pdfs.write(tmp_path / "a.pdf", ["Please wait..."], TYPED, "", "/XFA 4 0 R", "/NeedsRendering true")
    with pytest.raises(FileError, match="XFA form"):
        list(files.sheets(path, None))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("COVID-|19", "COVID-19"),
        ("infor-|mation", "information"),
        ("Infor-|ma-|tion", "Information"),
        ("INFOR-|MATION", "INFORMATION"),
        ("non-|European", "non-European"),
        ("NATO-|led", "NATO-led"),
        ("an X-|ray", "an X-ray"),
        ("state-of-|the-art", "state-of-the-art"),
        ("well-|known", "well-known"),
        ("long-|er", "longer"),
        ("to re-|sign, or not to re-sign", "to re-sign, or not to re-sign"),
        ("care-|free and carefree", "carefree and carefree"),
    ],
)
def test_a_hyphen_at_the_end_of_a_line_stays_if_it_belongs_to_the_word(tmp_path, lines, expected):
    [sheet] = files.sheets(pdfs.write(tmp_path / "a.pdf", lines.split("|")), None)
    assert tidied(sheet.text) == expected


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["Net debt", "Чистый долг снизился", "شبكة الديون", "भारत एक देश है", "净债务下降了。"])
def test_utf_16_is_read_with_its_mark_and_refused_without(tmp_path, text, encoding):
    (path := tmp_path / "a.txt").write_bytes(f"\ufeff{text}".encode(encoding))
    assert read_text(path) == text
    path.write_bytes(text.encode(encoding))
    with pytest.raises(FileError, match="byte-order mark"):
        read_text(path)


def test_a_stray_nul_does_not_make_a_file_binary(tmp_path):
    (tmp_path / "a.txt").write_text("net\0debt")
    assert tidied(read_text(tmp_path / "a.txt")) == "net debt"


@pytest.mark.parametrize("text", ["", "one two three " * 9, "x" * 101])
def test_pieces_hold_all_of_a_text(text):
    assert "".join(pieces(text, 20)) == text
    assert max(map(len, pieces(text, 20))) <= 20


def test_everything_in_a_folder_is_accounted_for(tmp_path):
    for name in ("docs/a.txt", "docs/b.odt", "docs/.git/c.txt", "docs/deep/d.MD", "outside/e.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("words")
    for link, target in {
        "more": "outside",
        "e.txt": "outside/e.txt",
        "lost.txt": "nowhere",
        "o.txt": "docs/o.txt",
    }.items():
        (tmp_path / "docs" / link).symlink_to(tmp_path / target)
    found = folders.walk([tmp_path / "docs"])
    assert list(found.documents) == [tmp_path / name for name in ("docs/a.txt", "docs/deep/d.MD", "outside/e.txt")]
    assert found.skips == "skipped: 1 hidden, 1 of another suffix, 2 broken link or special file, 1 linked folder"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_html_gives_the_words_that_a_browser_shows(tmp_path, encoding):
    head = f"<meta charset='{encoding}'><style>p {{}}</style><script>let hidden</script><!-- unseen -->"
    (path := tmp_path / "a.HTML").write_text(f"{head}<h1>Café</h1><table><td>R&amp;D<td>5</table>", encoding)
    assert [tidied(sheet.text) for sheet in files.sheets(path, None)] == ["Café R&D 5"]


def test_a_word_document_gives_its_body_tables_and_footnotes(tmp_path, monkeypatch):
    def part(root, inner):
        return f'<w:{root} xmlns:w="{OFFICE}/wordprocessingml/2006/main" xmlns:r="{OFFICE}/r">{inner}</w:{root}>'

    def links(**targets):
        kind = f"{OFFICE}/officeDocument/2006/relationships"
        listed = "".join(f'<Relationship Id="{n}" Type="{kind}/{n}" Target="{at}"/>' for n, at in targets.items())
        return f'<Relationships xmlns="{OFFICE}/package/2006/relationships">{listed}</Relationships>'

    said = "<w:p><w:r><w:t>{}</w:t></w:r></w:p>".format
    with ZipFile(path := tmp_path / "a.docx", "w") as archive:
        archive.writestr("_rels/.rels", links(officeDocument="word/document.xml"))
        archive.writestr("word/_rels/document.xml.rels", links(footnotes="footnotes.xml"))
        table = f"<w:tbl><w:tr><w:tc>{said('Zebra')}</w:tc></w:tr></w:tbl>"
        archive.writestr("word/document.xml", part("document", f"<w:body>{said('Café')}{table}</w:body>"))
        archive.writestr("word/footnotes.xml", part("footnotes", f'<w:footnote w:id="1">{said("Source")}</w:footnote>'))
    [sheet] = files.sheets(path, None)
    assert {"Café", "Zebra", "Source"} <= set(sheet.text.split())
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 100)
    with pytest.raises(FileError, match="unpacks to"):
        list(files.sheets(path, None))
    path.write_text("not a zip")
    with pytest.raises(FileError, match="is broken"):
        list(files.sheets(path, None))
