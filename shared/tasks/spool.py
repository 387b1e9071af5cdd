"""A user's rows as problems in a temporary file. Memory holds a few numbers for each, and none of the text."""

import hashlib
from array import array
from collections.abc import Iterable
from typing import IO

import numpy as np
import orjson
from numpy.typing import NDArray

from opd.shared.errors import BadInput, nearest
from opd.shared.spec.recipe import Task
from opd.shared.tasks import amounts, cells, tables
from opd.shared.tasks.answers import INSTRUCTIONS, MARKERS, conclusion
from opd.shared.tasks.cells import Chat
from opd.shared.tasks.plug_ins import verifier_named
from opd.shared.tasks.problems import Source, system_prompt
from opd.shared.tasks.survey import Kind, new_survey, note, short
from opd.shared.tasks.tables import Row

_COLUMNS = ("prompt", "content", "answer", "start", "end", "place", "number")
ENTRY = np.dtype([(name, np.uint64) for name in _COLUMNS])
"""Hashes of the chat, of the user's words whatever their case and spacing, and of the truth (0 for none)."""
Entries = NDArray[np.void]
_PATIENCE = 1000  # rows, before a field that none has counts as missing


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


class Spool:
    def __init__(self, source: Source, task: Task, verifier: str, file: IO[bytes]) -> None:
        self.source, self.task, self.file, self.survey = source, task, file, new_survey()
        self.verifier = None if verifier == "none" else verifier_named(verifier)
        self._places: dict[str, int] = {}
        self._size = 0
        self._point_in_doubt: str | None = None
        self._point_is_decimal = task.decimal is not None or verifier not in ("number", "math")
        self._system = None if source.data.system_prompt == "default" else system_prompt(source.data)
        self._asked, formats = None, []
        if self.verifier:
            asked = task.answer_format or self.verifier.answer_format
            formats = list(MARKERS) if self.verifier.takes_tags_and_boxed and asked in MARKERS else [asked]
            is_ours_to_ask = source.data.system_prompt and (self.verifier.needs_truth or asked in MARKERS)
            self._asked = asked if is_ours_to_ask else None
        self._markers = [MARKERS[each] for each in formats if each in MARKERS]
        self._metadata = {"verifier": verifier, "answer_formats": formats}
        self._unscored = {"verifier": "none", "answer_formats": formats}

    def where(self, entry: np.void) -> str:
        return f"{short(list(self._places)[int(entry['place'])])} {entry['number']}"

    def _note(self, kind: Kind, row: Row, why: str = "") -> None:
        note(self.survey, kind, f"{short(row.place)} {row.number}{why}")

    def _as_sent(self, chat: Chat) -> Chat:
        if self._system and chat[0]["role"] != "system":
            chat = [{"role": "system", "content": self._system}, *chat]
        if not self._asked or any(marker in each["content"] for each in chat for marker in self._markers):
            return chat
        return [*chat[:-1], {"role": "user", "content": f"{chat[-1]['content']}\n\n{INSTRUCTIONS[self._asked]}"}]

    def _truth(self, text: str) -> str | None:
        if not text or self.verifier is None:
            return None
        try:
            return self.verifier.read_truth(text, self.task.decimal)
        except ValueError as error:
            raise ValueError(f"the answer {text[:60]!r} {error}") from None

    def _weigh_point(self, row: Row, text: str) -> None:
        """In a file with semicolons, `1.500` may be 1500, unless another answer shows the point to be decimal."""
        if self._point_is_decimal or not row.has_semicolons or "." not in text or amounts.amount_of(text) is None:
            return
        if not amounts.point_could_group(text):
            self._point_is_decimal = True
        elif self._point_in_doubt is None:
            self._point_in_doubt = f"{row.place} {row.number}: the answer {text!r}"

    def _entry(self, row: Row, prompt: object, answer: object) -> tuple[int, ...]:
        """Empty for a row that is left out. Raises ValueError."""
        chat, reply = cells.chat_of(prompt)
        if not chat:
            self._note("empty_prompts", row)
            return ()
        sent = self._as_sent(chat)
        if self.task.max_characters and sum(len(each["content"]) for each in sent) > self.task.max_characters:
            self._note("over_max_characters", row)
            return ()
        given = cells.answer_of(answer, not self.verifier.needs_truth) if self.verifier else ""
        truth = self._truth(given or conclusion(reply))
        self._weigh_point(row, given)
        is_unscored = truth is None and self.verifier is not None and self.verifier.needs_truth
        if is_unscored:
            self._note("empty_answers", row)
        content = _hash(f"{self.source.data.dev_seed} {cells.words_of(chat)}".encode())
        identity, (*history, last) = _hash(orjson.dumps(chat)), sent
        metadata: dict[str, object] = dict(self._unscored if is_unscored else self._metadata)
        if history:
            metadata["history"] = history
        name = self.source.task
        problem = {"task": name, "problem_id": f"{name}-{identity:016x}", "question": last["content"], "answer": truth}
        start = self._size
        self._size += self.file.write(orjson.dumps(problem | {"metadata": metadata}))
        value = _hash(str(self.verifier.value_of(truth)).encode()) if self.verifier and truth else 0
        place = self._places.setdefault(row.place, len(self._places))
        return identity, content, value, start, self._size, place, row.number

    def _missing(self, name: str, key: str, columns: Iterable[str]) -> BadInput:
        given, columns = getattr(self.task, key), [each for each in columns if each]
        wanted = repr(given) if given else f"for the {key.removesuffix('_field')}s"
        hint = nearest(given, columns) if given else ""
        mend = hint if hint.startswith("Did") else f"Name one in tasks.{self.source.task}.{key}."
        if key == "answer_field":
            mend += " Without answers, use `verifier: none`."
        elif not given:
            mend += " If the file has no header, add one."
        listing = ", ".join(repr(each[:40]) for each in columns[:30])
        return BadInput(f"{name} has no column {wanted}. Its columns are {listing}. {mend}")

    def add(self, name: str, rows: Iterable[Row], needs_answers: bool) -> Entries:
        """An array of `ENTRY` for the rows of one file or split."""
        entries, task, survey = array("Q"), self.task, self.survey
        columns: dict[str, None] = {}
        count, has_prompts, has_answers = 0, False, False
        absent: set[str] | None = None
        for count, row in enumerate(rows, 1):
            if count > tables.MAX_ROWS:
                raise tables.too_many_rows(name)
            values = cells.flattened(row.cells)
            prompts, answers = cells.fields_among(tuple(values), task.prompt_field, task.answer_field)
            for key, found in (("prompt_field", prompts), ("answer_field", answers if self.verifier else [])):
                if len(found) > 1:
                    both = " To send both, write `instruction + input`." if found == ["instruction", "input"] else ""
                    raise BadInput(
                        f"{name} has the columns {' and '.join(repr(each.strip()) for each in found)}. "
                        f"Name one in tasks.{self.source.task}.{key}, or rename the other.{both}"
                    )
            if count <= _PATIENCE:
                columns |= dict.fromkeys(values)
            elif not has_prompts:
                break
            if prompts:
                has_prompts, survey["prompt_field"] = True, prompts[0]
            if answers:
                has_answers, survey["answer_field"] = True, answers[0]
            joined, unsent = cells.beside(tuple(values), task.prompt_field, (*prompts, *answers))
            absent = set(joined if absent is None else absent).difference(values)
            try:
                prompt, answer = (values[found[0]] if found else None for found in (prompts, answers))
                if joined:
                    parts = [prompt, *map(values.get, joined)]
                    prompt = "\n\n".join(filter(None, map(cells.text_of, parts)))
                if filled := [each for each in unsent if values[each]]:
                    self._note("unsent", row, f": {filled[0]!r}")
                entries.extend(self._entry(row, prompt, answer))
            except (UnicodeError, orjson.JSONEncodeError):
                self._note("bad_rows", row, ": it holds half a character, or bytes that are no text")
            except ValueError as error:
                self._note("bad_rows", row, f": {error}")
        if not count:
            raise BadInput(f"{name} holds no prompts. It needs a header such as `prompt,answer`, and rows below it.")
        if not has_prompts or absent:
            raise self._missing(name, "prompt_field", columns)
        if self._point_in_doubt and not self._point_is_decimal:
            raise BadInput(
                f"{self._point_in_doubt} is in a file with semicolons, where a point may group thousands. "
                "Give the task `decimal: comma` or `decimal: point`."
            )
        survey["rows"] += count
        self.file.flush()
        added = np.frombuffer(entries, ENTRY)
        if self.verifier and needs_answers and not has_answers:
            has_replies = added["answer"].any() or survey["findings"]["bad_rows"]["count"]
            if task.answer_field or (self.verifier.needs_truth and not has_replies):
                raise self._missing(name, "answer_field", columns)
        return added
