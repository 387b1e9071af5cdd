import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.frameworks.common import logs
from opd.frameworks.common.logs import clean, lines_with, number, python_dict
from opd.shared.errors import BadInput


@pytest.mark.parametrize(
    "line",
    [
        "(Actor pid=7) step 1",
        "\x1b[36m(Actor pid=7, ip=192.0.2.1)\x1b[0m step 1\r",
        "(Actor pid=7) (EngineCore pid=9) step 1\x1b[32m [repeated 3x across cluster] (Ray deduplicates logs)\x1b[0m",
    ],
)
def test_what_ray_adds_is_removed(line):
    assert clean(line) == "step 1"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-06", 1e-6),
        ("np.float64(-1.5)", -1.5),
        ("tensor(2.5, device='cuda:0')", 2.5),
        ("np.float32(nan)", None),
        ("-inf", None),
        ("np.float64(1.", None),
        (None, None),
    ],
)
def test_numbers(text, value):
    assert number(text) == value


def test_a_printed_dict():
    found = python_dict("{'a': nan, 'b': -inf, 'c': np.float64(-2.0), 'd': 3, 'host': 'x'}")
    assert found == {"a": None, "b": None, "c": -2.0, "d": 3, "host": "x"}
    assert python_dict("{'a': 1, 'b': 2.") is None


@given(st.lists(st.sampled_from(["step 1", "noise", "é step 22", ""])), st.lists(st.integers(0, 60)))
def test_a_growing_file_gives_its_whole_lines_wherever_it_is_cut(tmp_path_factory, lines, cuts):
    path, data = tmp_path_factory.mktemp("log") / "log", "".join(f"{line}\n" for line in lines).encode()
    for cut in [*sorted(cuts), len(data)]:
        with path.open("ab") as file:
            file.write(data[file.tell() : cut])
        whole = data[:cut].split(b"\n")[:-1]
        assert lines_with(path, "step") == [line.decode() for line in whole if b"step" in line]


def test_what_was_read_is_not_read_again(tmp_path, monkeypatch):
    path, cleaned = tmp_path / "log", []
    monkeypatch.setattr(logs, "clean", lambda line: cleaned.append(line) or line)
    for step in range(3):
        with path.open("a") as file:
            file.write(f"step {step}\n")
        lines_with(path, "step")
    assert cleaned == ["step 0", "step 1", "step 2"]


def test_a_rewritten_file_is_read_anew(tmp_path):
    path = tmp_path / "log"
    for text in ("step 1\nstep 2\n", "step 3\n", "step 4\nstep 5\nstep 6\n"):
        path.write_text(text)
        assert lines_with(path, "step") == text.splitlines()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(tmp_path, encoding, newline):
    (tmp_path / "log").write_bytes(newline.join(["step 1", "é", "step 2", "step 3"]).encode(encoding))
    assert lines_with(tmp_path / "log", "step") == ["step 1", "step 2"]
    assert lines_with(tmp_path / "log", "step", unended=True) == ["step 1", "step 2", "step 3"]


def test_a_missing_file_is_empty_and_a_folder_is_refused(tmp_path):
    assert lines_with(tmp_path / "none", "step") == []
    with pytest.raises(BadInput, match="Cannot read"):
        lines_with(tmp_path, "step")


@pytest.mark.parametrize("hole", [1, 30, 5000])
def test_a_hole_of_nuls_from_a_lost_node_costs_no_other_line(tmp_path, hole):
    (tmp_path / "log").write_bytes("step 1 é\n".encode() + bytes(hole) + b"\nstep 2\n")
    assert lines_with(tmp_path / "log", "step") == ["step 1 é", "step 2"]
