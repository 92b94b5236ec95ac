"""Serves the labelling page until it is interrupted."""

import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from waitress.server import BaseWSGIServer, create_server

from m3h_local.api.asking.questioner import Questioner
from m3h_local.api.basis import run_and_task
from m3h_local.app.decisions import Decisions
from m3h_local.app.learning import Learning
from m3h_local.app.pool import Pool
from m3h_local.app.reader import Reader
from m3h_local.app.saving import RunFolder, why_unsaveable
from m3h_local.app.server import PROXY_TOKEN, create_app
from m3h_local.app.session import Session
from m3h_local.app.settling import Settlement
from m3h_local.app.suggester import Suggester
from m3h_local.classifier.run.continuation import kept_settings, revisions
from m3h_local.classifier.run.store import Run
from m3h_local.data.loaded import Data, Source
from m3h_local.data.posts import require_post_text, with_post_text
from m3h_local.data.sources import load
from m3h_local.errors import M3HError
from m3h_local.label_space import LabelSpace
from m3h_local.notices import log
from m3h_local.runtime.pool import ModelPool
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.pipeline import Pipeline
from m3h_local.tasks import Task

HOST, PORT = "127.0.0.1", 8765
# What is quick enough to keep up with a person.
QUICK = {
    "classifier.head": "linear",
    "encoder.model": "",
    "definitions.prior": True,
}


def label(
    data: Data | Source,
    *,
    out: str | Path,
    task: str | Path | Task | None = None,
    run: str | Path | Run | None = None,
    blind: bool = False,
    port: int = PORT,
    save_run: str | Path | None = None,
    settings: Settings | None = None,
    announce: Callable[[str], object] = print,
    coder: str = "",
    settle: Sequence[str | Path] = (),
    address: str | None = None,
) -> int:
    """Serve a page for labelling `data` until Ctrl-C, and return how many of its memes are labelled.

    Each decision is written to `out`. With `blind`, the memes are a random sample and nothing is suggested.
    The page saves a run in `save_run`, by default beside `out`. `announce` is given the page's address.
    The `coder`'s name is recorded with each decision. With the coders' files to `settle`, only their
    disagreements are served. `address` is where a proxy, such as JupyterHub's, shows the page.
    """
    if address is not None and not re.fullmatch(r"https?://[^/?#@\s]+(/[^?#\s]*)?", address):
        raise M3HError(
            "--address is the page's whole address, as in https://hub.example/user/me/proxy/8765/."
        )
    with open_session(data, out, task, run, blind, save_run, settings, coder, settle) as session:
        token = secrets.token_urlsafe(24)
        try:
            server = create_server(create_app(session, token, address), host=HOST, port=port, threads=6)
        except (OSError, OverflowError, ValueError) as error:
            raise M3HError(f"Cannot listen on port {port} ({error}). Choose another --port.") from None
        assert isinstance(server, BaseWSGIServer)
        with closing(server):
            local = f"http://{HOST}:{server.getsockname()[1]}/?token={token}"
            announce(f"{address.rstrip('/')}/?{PROXY_TOKEN}={token}" if address else local)
            session.start()
            server.run()
        return len(session.decisions.labelled())


@contextmanager
def open_session(
    data: Data | Source,
    out: str | Path,
    task: str | Path | Task | None,
    run: str | Path | Run | None,
    blind: bool,
    save_run: str | Path | None,
    settings: Settings | None,
    coder: str = "",
    settle: Sequence[str | Path] = (),
) -> Iterator[Session]:
    out, machine = Path(out).expanduser(), settings or load_settings()
    run, task = run_and_task(run, task)
    run_folder = RunFolder(Path(save_run).expanduser(), out) if save_run else RunFolder.beside(out, run)
    settlement = Settlement(settle, out) if settle else None
    if settlement and blind and not settlement.is_blind:
        raise M3HError(
            "Those files hold hand-picked memes, and settling makes no blind sample of them. Drop --blind."
        )
    blind = settlement.is_blind if settlement else blind
    if not (blind or settlement):
        if run_folder.holds(run):
            raise M3HError(
                f"The page would save its run over {save_run}. Name another folder with --save-run."
            )
        run_folder.check()
        if obstacle := why_unsaveable(run, out):
            log.warning(obstacle)
    task = run.manifest.task if run else task
    loaded = load(data, task, machine, with_labels=False, with_hashes=False)
    # Having no reasoning to write is not the user's choice, and so does not turn the answers off.
    quick = machine.updated(QUICK).updated({"reasoner.engine": "none"}, chosen=False)
    settings = kept_settings(run, machine).updated({"classifier.head": "linear"}) if run else quick
    require_post_text(loaded.memes, settings.post_text, loaded.name)
    pool = Pool(with_post_text(loaded.memes, settings.post_text), machine.seed, blind=blind)
    pipeline = Pipeline(settings, ModelPool(revisions(run, settings)), keep_reasoner=True)
    if not run:
        pipeline.choose_embedder(loaded.memes, task)
    with closing(
        Decisions(out, pool, LabelSpace.with_none(task).outputs, blind=blind, coder=coder.strip())
    ) as decisions:
        if settlement:
            settlement.carry_over(decisions)
        for notice in decisions.changes_of_codebook():
            log.warning(notice)
        questioner = Questioner(decisions.task, pipeline, waits=False)
        suggester = Suggester(Learning(task, decisions, questioner, run))
        session = Session(Reader(pool, questioner, machine), suggester, run_folder, settles=bool(settle))
        try:
            yield session
        finally:
            session.stop()
