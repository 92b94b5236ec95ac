"""The labelling page's server, as a thread of the test or as a process that can be killed."""

import multiprocessing
import threading
from contextlib import contextmanager

from waitress.server import create_server

import m3h_local
from m3h_local.app.label import open_session
from m3h_local.app.server import create_app
from tests.support.processes import forks

TOKEN = "secret"


@contextmanager
def session_for(data, out, settings, task=None, run=None, blind=False, **more):
    with open_session(data, out, task, run, blind, None, settings, **more) as session:
        yield session


@contextmanager
def served(session):
    server = create_server(create_app(session, TOKEN), host="127.0.0.1", port=0)
    threading.Thread(target=server.run, daemon=True).start()
    session.start()
    try:
        yield f"http://127.0.0.1:{server.getsockname()[1]}/?token={TOKEN}"
    finally:
        server.task_dispatcher.shutdown()
        server.trigger.pull_trigger(lambda: [own.close() for own in list(server._map.values())])


@contextmanager
def killed_afterwards(data, **options):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = forks.Process(target=_label, args=(data, options, sender))
    process.start()
    try:
        assert receiver.poll(120)
        yield receiver.recv()
    finally:
        process.kill()
        process.join()


def _label(data, options, sender):
    m3h_local.label(data, port=0, announce=sender.send, **options)
