"""`dataset:`, against a stand-in for the hub on loopback."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from opd.shared.errors import BadInput, RunFailed
from opd.shared.tasks import store
from support.hub import use_hub
from support.prompt_files import built, sums
from support.servers import running

pytestmark = pytest.mark.slow

COMMIT = "a" * 40
CARD = """---
configs:
- config_name: main
  data_files: [{split: train, path: main/train-*}, {split: test, path: [main/exam.jsonl]}]
- config_name: other
  data_files: other.csv
---
"""
REPOSITORIES = {
    "us/carded": {
        "README.md": CARD,
        "main/train-0.csv": sums(4),
        "main/train-1.csv": sums(6),
        "main/exam.jsonl": '{"question": "2 + 2?", "answer": "Two and two.\\n#### 4"}',
        "other.csv": sums(10),
    },
    "us/plain": {"train.csv": sums(5), "test.csv": sums(9), "load.py": "raise SystemExit"},
}


def _sha(text):
    return hashlib.sha1(text.encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        parts = self.path.partition("?")[0].removeprefix("/api").split("/")
        name = "/".join(parts[2:4])
        files, data = REPOSITORIES.get(name), b""
        if files is None or (parts[4:] and parts[5] not in ("main", "v1", COMMIT)):
            self.send_response(404)
            self.send_header("X-Error-Code", "RevisionNotFound" if files else "RepoNotFound")
        else:
            listing = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": each, "size": 1} for each in files]}
            if parts[4:5] == ["tree"]:
                listing = [
                    {"type": "file", "path": each, "size": len(text), "oid": _sha(text)} for each, text in files.items()
                ]
            data = (json.dumps(listing) if self.path.startswith("/api") else files["/".join(parts[6:])]).encode()
            self.send_response(200)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", _sha(data.decode()))
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    def do_HEAD(self):
        self.do_GET()


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    def splits(dataset, **keys):
        store._latest.clear()
        return built(tmp_path, None, file=None, dataset=dataset, verifier="number", **keys)

    with running(ThreadingHTTPServer(("127.0.0.1", 0), Hub)) as url:
        use_hub(monkeypatch, tmp_path / "hub", is_offline=False)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        yield splits


def test_a_card_says_which_files_are_a_split(fetch):
    splits = fetch("us/carded", subset="main", eval_split="test", revision="v1")
    assert (len(splits["train"]), [each.answer for each in splits["dev"]]) == (6, ["4"])
    assert fetch("us/carded", subset="other").survey["rows"] == 10


def test_without_a_card_their_names_do(fetch):
    assert [fetch("us/plain", split=split).survey["rows"] for split in (None, "test")] == [5, 9]


def test_what_was_fetched_serves_offline(fetch, tmp_path, monkeypatch):
    online = fetch("us/carded", subset="main")
    use_hub(monkeypatch, tmp_path / "hub", is_offline=True)
    assert fetch("us/carded", subset="main") == online
    with pytest.raises(RunFailed, match="Could not download us/plain"):
        fetch("us/plain")


@pytest.mark.parametrize(
    ("dataset", "keys", "words"),
    [
        ("us/absent", {}, "no data set us/absent"),
        ("us/plain", {"revision": "v9"}, "no data set us/plain at v9"),
        ("us/carded", {}, "has the subsets main, other"),
        ("us/carded", {"subset": "main", "split": "dev"}, "no split 'dev'. Choose from: test, train"),
    ],
)
def test_a_wrong_name_is_refused_with_the_right_ones(fetch, dataset, keys, words):
    with pytest.raises(BadInput, match=words):
        fetch(dataset, **keys)
