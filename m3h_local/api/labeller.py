"""A run that is opened once and asked many times."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock
from typing import Self

import numpy as np
from PIL import Image

from m3h_local.api.basis import check_saved_run, run_and_task
from m3h_local.api.findings import Study
from m3h_local.api.prediction.predictor import Predictor
from m3h_local.api.report import sample_of, write_report
from m3h_local.classifier.run.store import Run
from m3h_local.data.exports import Predictions, check_output_file, write_predictions
from m3h_local.data.images.find import is_image
from m3h_local.data.loaded import Data, Picture, Source
from m3h_local.data.sources import load
from m3h_local.errors import M3HError
from m3h_local.label_space import LabelSpace
from m3h_local.notices import count, log, some
from m3h_local.records import Floats, Neighbor
from m3h_local.reports.gallery import Collection
from m3h_local.reports.options import Report, checked
from m3h_local.reports.retraining import Origin
from m3h_local.runtime.devices import choose_hardware
from m3h_local.runtime.memory import release_memory
from m3h_local.runtime.ranks import ALONE, join_launch
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.cache.tally import tallied
from m3h_local.stages.features.blocks import EMBEDDINGS, PICTURE, Features, unit
from m3h_local.tasks import Task


class Labeller:
    """Labels memes with a `run`, or from a `task`'s definitions.

    Each model loads on first use and stays until `close`. Without `keep_reasoner`, OCR and the reasoner
    are freed whenever they have finished, which lowers the peak of memory. Calls from several threads take
    turns.
    """

    def __init__(
        self,
        run: str | Path | Run | None = None,
        *,
        task: str | Path | Task | None = None,
        settings: Settings | None = None,
        keep_reasoner: bool = True,
    ) -> None:
        self._run, self.task = run_and_task(run, task)
        self._origin = Origin.of(self._run, run, task)
        self.settings, self._keep_reasoner = settings or load_settings(), keep_reasoner
        self._predictor: Predictor | None = None
        self._lock, self._is_closed = RLock(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait for a call that is under way, and free the models."""
        with self._lock:
            self._is_closed, self._predictor = True, None
            release_memory()

    def predict(
        self,
        data: Data | Source,
        *,
        out: str | Path | None = None,
        finished_only: bool = False,
        launched: bool = False,
        report: str | Path | Report | None = None,
        save_run: str | Path | None = None,
    ) -> Predictions:
        """Return one prediction for every input row, in order. The options are those of `m3h.predict`."""
        task, settings = self.task, self.settings
        if out is not None:
            check_output_file(Path(out).expanduser(), data.data if isinstance(data, Source) else data)
        if save_run is not None:
            check_saved_run(save_run := Path(save_run).expanduser(), self._run, task)
        page = None if report is None else checked(report, has_shares=True)
        ranks = join_launch(choose_hardware(settings).device, training=False) if launched else ALONE
        loaded = load(data, task, settings, with_labels=False)
        memes = loaded.memes
        if page:  # A wrong column or sample fails before the long work.
            Study(page, memes, LabelSpace.with_none(task).scored)
            sample_of(page, memes, task, settings)
        with self._turn() as predictor, tallied():
            if finished_only:
                memes = predictor.finished(memes) if ranks.is_first else []
                ranks = ALONE if ranks.is_first else ranks
                share = f"{len(memes):,} of {len(loaded.memes):,}"
                log.warning(f"{share} rows are finished with these settings and this cache.")
            predictions, run = (
                predictor.predict(memes, ranks, waits=not finished_only) if memes else ([], None)
            )
            task = predictor.labels.scored
            if out is not None and ranks.is_first:
                write_predictions(Path(out).expanduser(), predictions, list(task.labels))
            if save_run is not None and run:
                run.save(Path(save_run))
            if page and run:
                origin = self._origin.with_input(data, settings)
                collection = Collection(task, predictions, memes, run.examples, origin, run)
                write_report(page, collection, sample_of(page, memes, task, settings))
        return Predictions(predictions)

    def embed(self, data: Data | Source) -> dict[str, Floats]:
        """The run's blocks of features by name, with a row for each meme: zeros where it lacks one."""
        return self._features(data).by_name

    def similar(self, query: Picture, among: Data | Source, *, limit: int = 10) -> list[Neighbor]:
        """The memes most like a picture or a phrase, the nearest first. Their `labels` are left empty.

        A phrase is compared with their text. A picture is compared by its text and its reasoning, and by the
        picture itself if the run reads pictures.
        """
        if limit < 1:
            raise M3HError("limit counts memes. Give a number of at least 1.")
        is_picture = isinstance(query, Path | Image.Image) or is_image(Path(query))
        sought = self._features([query] if is_picture else [{"text": query}], reasons=is_picture)
        if error := sought.memes[0].error:
            raise M3HError(f"The query cannot be used ({error}). Give a phrase, or a meme that can be read.")
        found = self._features(among, reasons=is_picture)
        blocks = [own for own in (*EMBEDDINGS, PICTURE) if own in sought.blocks and sought.blocks[own].any()]
        cosines = np.zeros(len(found.memes))
        for block in filter(lambda block: found.blocks[block].any(), blocks):
            cosines += unit(found.blocks[block]) @ unit(sought.blocks[block])[0] / len(blocks)
        rows = [row for row in np.argsort(-cosines, kind="stable") if not found.memes[row].error]
        return [Neighbor(found.memes[row].id, [], round(float(cosines[row]), 4)) for row in rows[:limit]]

    def _features(self, data: Data | Source, *, reasons: bool = True) -> Features:
        loaded = load(data, self.task, self.settings, with_labels=False)
        with self._turn() as predictor:
            features = predictor.features(loaded.memes, text_only=not reasons)
        if failed := [f"{meme.id} ({meme.error})" for meme in features.memes if meme.error]:
            log.warning(f"{count(len(failed), 'row')} failed: {some(failed)}.")
        return features

    @contextmanager
    def _turn(self) -> Iterator[Predictor]:
        with self._lock:
            if self._is_closed:
                raise M3HError("This Labeller is closed. Build another, or call it inside its `with` block.")
            if self._predictor is None:
                self._predictor = Predictor(
                    self._run, self.task, self.settings, keep_reasoner=self._keep_reasoner
                )
            yield self._predictor
