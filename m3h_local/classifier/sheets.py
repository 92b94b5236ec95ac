"""What the heads learn from: views of the memes, with their neighbours and labels."""

from dataclasses import dataclass

from m3h_local.classifier.views import Views
from m3h_local.records import Indicators
from m3h_local.settings import Settings
from m3h_local.stages.retrieval import Match, Retriever
from m3h_local.tasks import Task


@dataclass(frozen=True)
class Sheet:
    views: Views
    matches: list[list[Match]]
    truth: Indicators
    training: list[int]
    validation: list[int]


def lay_out(
    own: Views, extra: Views, retriever: Retriever, task: Task, settings: Settings
) -> tuple[Sheet, Sheet | None]:
    """The views as given, the memes' own first; and their text alone, if the run is to weigh its sources."""
    retrieval, boundary = settings.retrieval, len(retriever.examples)
    depth = max(0 if settings.classifier.head == "linear" else retrieval.examples, retrieval.votes)

    def sheet(views: Views) -> Sheet:
        # Searching as the meme itself keeps a view from retrieving its own group.
        originals = [own.features.memes[origin] for origin in views.origins]
        return Sheet(
            views,
            retriever.search(originals, views.features.queries, depth, settings.cache),
            task.indicators(meme.labels for meme in originals),
            training=[row for row, origin in enumerate(views.origins) if origin < boundary],
            validation=[row for row, origin in enumerate(views.origins) if origin >= boundary],
        )

    everything = own + extra
    if settings.training.any_source and any(any(meme.sections) for meme in everything.split(boundary)[0]):
        bare = sheet(everything.text_alone())
        if bare.training and bare.validation:
            return sheet(own + extra.with_reasoning()), bare
    return sheet(everything), None
