"""Reads request logs for a command: shows progress, reports each bad line, and counts what was left out."""

import sqlite3
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import click

from cachegate.advice.log_files import LogFiles, RawRecord, read_records
from cachegate.advice.logs import Logged, Skipped, SkipReason, parse_record, replying_model
from cachegate.advice.sorted_log import SortedLog
from cachegate.advice.strategy.document import counted
from cachegate.cli.output import inert
from cachegate.dialects.openai.detection import as_converse_if_chat
from cachegate.errors import Invalid, RequestError
from cachegate.jsontext import Json
from cachegate.planning.catalogue import Catalogue

_MAX_REPORTED = 20
_PASSED_OVER: dict[SkipReason, str] = {
    "failed": "failed call",
    "otherFormats": "embedding or other non-chat call",
    "notCalls": "notice or other record",
    "duplicates": "duplicate",
}


@contextmanager
def progress(label: str, length: int) -> Iterator[Callable[[int], None]]:
    """A progress bar on a terminal, and nothing elsewhere."""
    with click.progressbar(length=length, label=label, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        yield bar.update


class LogReader:
    """Several files and folders are one log."""

    def __init__(self, paths: Sequence[Path], catalogue: Catalogue) -> None:
        self.name = f"{paths[0]} and {len(paths) - 1:,} more" if len(paths) > 1 else str(paths[0])
        self.files = LogFiles(paths)
        self.skipped: Counter[SkipReason] = Counter()
        self._catalogue = catalogue
        self._calls = self._missing_tokens = 0
        self._replying_models: dict[str, str] = {}
        """For each ARN that the catalogue does not know, such as an application profile's."""
        self._unknown_arns: set[str] = set()

    def each(self, handle: Callable[[Logged], Json | None], out: IO[bytes] | None = None) -> Iterator[None]:
        """Hands over the calls in the order of time, and yields after each. A RequestError makes one a bad line.

        `out` gets the records in their own order, each with the body that `handle` gave for it.
        """
        try:
            with closing(SortedLog()) as log:
                self._load(log, keep_text=out is not None)
                with progress("Calls", self._calls) as advance:
                    for row, file, call in log.calls():
                        try:
                            if (body := handle(self._as_planned(call))) is not None:
                                log.replace_text(row, call.rewritten(body))
                        except RequestError as error:
                            self._report(f"{self.files.logs[file]}, line {call.line}: {error}")
                        advance(1)
                        yield
                if out is not None:
                    out.writelines(text + b"\n" for text in log.texts())
        except sqlite3.OperationalError as error:
            raise Invalid(f"The log could not be sorted: {error}. Set TMPDIR to a folder with room for it.") from None
        if self.skipped["bad"] > _MAX_REPORTED:
            click.echo(f"{self.skipped['bad'] - _MAX_REPORTED:,} more lines are bad.", err=True)

    def no_calls(self) -> Invalid:
        hint = "A log is JSON Lines of {time, modelId, request}, or Bedrock's model invocation logs."
        return Invalid(
            " ".join([f"{self.name} holds no call that can be read.", hint, *self.warnings(), *self.notes()])
        )

    def counts(self) -> Json:
        """What was left out, for JSON output."""
        reasons: list[SkipReason] = [*_PASSED_OVER, "missingBodies"]
        return {reason: self.skipped[reason] for reason in reasons} | {"files": self.files.ignored}

    def warnings(self) -> Iterator[str]:
        """Whatever makes the figures incomplete."""
        if missing := self.skipped["missingBodies"]:
            size = f", with {self._missing_tokens:,} input tokens," if self._missing_tokens else ""
            yield (
                f"Warning: these figures leave out {counted(missing, 'call')}{size} whose body is not in the log. "
                "Bedrock moves the largest to S3: download its `data` folders too, and give the folder that holds them."
            )

    def notes(self) -> Iterator[str]:
        """What was passed over or assumed, and does no harm."""
        passed = [counted(self.skipped[reason], noun) for reason, noun in _PASSED_OVER.items() if self.skipped[reason]]
        if self.files.ignored:
            passed.append(f"{counted(self.files.ignored, 'file')} with no log in it")
        if passed:
            yield f"Passed over: {', '.join(passed)}."
        for arn in sorted(self._unknown_arns):
            if model_id := self._replying_models.get(arn):
                yield f"`{arn}` is taken to be `{model_id}`, from the model that its replies name."
            else:
                yield f"The log does not say which model is behind `{arn}`. Name it under `[profiles]` in `--models`."

    def _load(self, log: SortedLog, *, keep_text: bool) -> None:
        sizes = [path.stat().st_size for path in self.files.logs]
        with progress("Files", sum(sizes)) as advance:
            for number, (path, size) in enumerate(zip(self.files.logs, sizes, strict=True)):
                done = 0
                try:
                    with path.open("rb") as file:
                        for record in read_records(file):
                            if not self._add(log, number, record) and keep_text:
                                log.add_text(record.text)
                            if size:  # A pipe has no size and no position.
                                advance(file.tell() - done)
                                done = file.tell()
                except (Invalid, OSError) as error:
                    # One broken file among thousands should not cost the rest.
                    self._report(f"{path}: {error.strerror if isinstance(error, OSError) else error}")

    def _add(self, log: SortedLog, file: int, record: RawRecord) -> bool:
        path = self.files.logs[file]
        item = parse_record(record, partial(self.files.body, log=path))
        if isinstance(item, Logged):
            self._note_model(item.model_id, record)
            if log.add(file, record, item):
                self._calls += 1
                return True
            item = Skipped("duplicates")
        if item.reason == "bad":
            self._report(f"{path}, line {record.line}: {item.problem}")
        else:
            self.skipped[item.reason] += 1
            self._missing_tokens += item.tokens
        return False

    def _note_model(self, model_id: str, record: RawRecord) -> None:
        if not model_id.startswith("arn:") or self._catalogue.any_model(model_id).spec.caching != "unknown":
            return
        if ":inference-profile/" not in model_id and ":foundation-model/" not in model_id:
            self._unknown_arns.add(model_id)
            if name := replying_model(record.fields or {}):
                try:
                    self._replying_models[model_id] = self._catalogue.any_model(name).id
                except RequestError:
                    self._replying_models[model_id] = f"anthropic.{name}"

    def _as_planned(self, call: Logged) -> Logged:
        """With the model behind an application profile, and a body in a dialect that the planner reads."""
        model_id = self._replying_models.get(call.model_id, call.model_id)
        return replace(
            call, model_id=model_id, body=as_converse_if_chat(call.body, partial(self._catalogue.any_model, model_id))
        )

    def _report(self, problem: str) -> None:
        self.skipped["bad"] += 1
        if self.skipped["bad"] <= _MAX_REPORTED:
            click.echo(inert(problem), err=True)
