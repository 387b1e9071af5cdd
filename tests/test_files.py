import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.shared import files
from opd.shared.errors import BadInput


@given(st.lists(st.text(max_size=3000), min_size=1, max_size=5), st.data())
def test_a_log_cut_anywhere_stays_readable_and_can_be_appended_to(tmp_path_factory, texts, data):
    path, rows = tmp_path_factory.getbasetemp() / "cut.jsonl", [{"text": text} for text in texts]
    whole = files.json_lines(rows)
    cut = whole[: data.draw(st.integers(0, len(whole)))]
    path.write_bytes(cut)
    kept = list(files.read_log(path))
    assert kept == rows[: len(kept)]
    assert len(kept) >= cut.count(b"\n")
    files.append_log(path, [{"text": "new"}])
    assert list(files.read_log(path)) == [*kept, {"text": "new"}]


def test_damage_inside_a_log_is_named(tmp_path):
    (tmp_path / "log").write_text('{"a": 1}\n{"a": \n{"a": 3}\n')
    with pytest.raises(BadInput, match="line 2"):
        list(files.read_log(tmp_path / "log"))


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    files.write_bytes(tmp_path / "file", b"old")

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        files.write_bytes(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_writing_works_without_unnamed_files(tmp_path, monkeypatch):
    monkeypatch.delattr("os.O_TMPFILE", raising=False)
    files.write_bytes(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_a_write_survives_another_process_clearing_leftovers(tmp_path, monkeypatch):
    monkeypatch.delattr("os.O_TMPFILE", raising=False)
    sweeps = [files.remove_partials]
    monkeypatch.setattr("os.fsync", lambda descriptor: sweeps and sweeps.pop()(tmp_path))
    files.write_bytes(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_an_unfinished_folder_never_takes_its_name(tmp_path):
    def interrupted():
        with files.new_folder(tmp_path / "checkpoint") as folder:
            (folder / "half").touch()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "a", "name: Läufe\r\n", "5 €\n", "a:\xa01\n", "# Größe \u2013 “x”\nseed: 1\n"])
def test_short_texts_read_in_every_usual_encoding(text, encoding):
    assert files.decode_text(text.encode(encoding), "file") == text


@pytest.mark.parametrize("text", ["实验", "Ã©", "\x1b[31mé\0", "a" * 300_000 + "é", "a" * 199_999 + "é"], ids=len)
def test_utf8_is_never_taken_for_anything_else(text):
    assert files.decode_text(text.encode(), "file") == text


def test_bytes_that_are_no_text_are_refused_with_their_line():
    with pytest.raises(BadInput, match="file, line 2"):
        files.decode_text(b"a\n\x81\x00\x01\xff\x02", "file")


def test_a_row_that_lacks_a_field_or_is_no_object_is_the_files_fault(tmp_path):
    (tmp_path / "log").write_text('{"a": 1}\n[1]\n')
    rows = files.log_rows(tmp_path / "log")
    row = next(rows)
    with pytest.raises(BadInput, match="line 1: this row has no b"):
        row["b"]
    with pytest.raises(BadInput, match="line 1: this row has no b"):
        del row["b"]
    with pytest.raises(BadInput, match="line 2"):
        next(rows)
