"""A paragraph for a paper's methods, which says only what was done."""

from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import PurePath

from m3h_local.analysis.findings import SYNTHETIC, Prevalence
from m3h_local.notices import count, log, some
from m3h_local.records import SUPPLIED
from m3h_local.reports.gallery import Collection

REFERENCES = {
    "Mazhar et al., 2025": "Figurative-cum-commonsense knowledge infusion for multimodal mental health meme "
    "classification. Proceedings of the ACM Web Conference.",
    "Wilson, 1927": "Probable inference, the law of succession, and statistical inference. Journal of the "
    "American Statistical Association 22, 209-212.",
    "Kish, 1965": "Survey Sampling. Wiley.",
    "Angelopoulos et al., 2023": "Prediction-powered inference. Science 382, 669-674.",
    "Newcombe, 1998": "Interval estimation for the difference between independent proportions: comparison of "
    "eleven methods. Statistics in Medicine 17, 873-890.",
    "Egami et al., 2023": "Using imperfect surrogates for downstream inference: design-based supervised "
    "learning for social science applications of large language models. NeurIPS 36.",
}


def methods(collection: Collection, result: Prevalence, *, is_blind: bool) -> str:
    parts = (
        _collection(collection, result),
        _classifier(collection),
        _shares(result, is_blind),
        _regression(result),
    )
    text = " ".join(sentence for part in parts for sentence in part)
    return "\n".join([text, *(f"{name}. {own}" for name, own in REFERENCES.items() if name in text)])


def _collection(collection: Collection, result: Prevalence) -> Iterator[str]:
    groups = len({row.group for row in collection.rows if row.status == "ok"})
    yield (
        f"We labelled {count(result.n, 'post')}, which form {count(groups, 'group')} of reposts, with m3h "
        f"{version('m3h')}, a tool that builds on M3H (Mazhar et al., 2025)."
    )
    if result.failed:
        yield f"Another {count(result.failed, 'post')} could not be classified, and are in no estimate."
    if result.unread:
        yield f"The writing on {count(result.unread, 'post')} could not be read."
    if result.undated:
        yield f"Estimates over time leave out {count(result.undated, 'post')} with no date."


def _classifier(collection: Collection) -> Iterator[str]:
    task, run = collection.task, collection.origin.run or collection.made_by
    if run and (run.classifier.basis == "definitions") != collection.is_by_definitions:
        log.warning("That run did not make these predictions, so the methods do not name its models.")
        run = None
    for what, field in (("text", "ocr_source"), ("reasoning", "reasoning_source")):
        sources = Counter(getattr(row, field) for row in collection.rows if row.status == "ok")
        if listed := [
            f"{'the input' if name.startswith(SUPPLIED) else name} ({count(size, 'post')})"
            for name, size in sources.most_common()
            if name not in (None, "skipped")
        ]:
            yield f"The memes' {what} came from {some(listed)}."
    yield (
        f"Each post got {'any number' if task.multi_label else 'one'} of the labels {', '.join(task.labels)}."
    )
    if any(row.post_text for row in collection.rows):
        yield "The classifier also read text that was posted with each meme, such as its title."
    if collection.is_by_definitions:
        yield "The classifier matched posts to the labels' definitions, and was trained on none of them."
    elif run:
        data, heads = run.manifest.data, " and ".join(run.manifest.decision.weights)
        invented = sum(meme.is_invented for meme in run.labelled)
        rows = count(
            sum(data[split].rows for split in ("training", "validation") if split in data), "labelled meme"
        )
        written = f", of which {invented:,} were model-written and model-labelled" * bool(invented)
        yield f"The classifier ({heads}) was trained and validated on {rows}{written}."
    if run:
        models = [
            f"{PurePath(own.name).name} ({role}, revision {own.revision.removeprefix('content-')[:12]})"
            for role, own in run.manifest.models.items()
        ]
        yield f"It used {', '.join(models)}."
        if run.classifier.weighs_answers and run.manifest.answers:
            answers = run.manifest.answers
            yield (
                f"It also weighs the answers of {answers.source} (revision {answers.revision[:12]}) to "
                "the codebook."
            )
    else:
        yield "[To name the classifier's models here, pass its run as --run.]"


def _shares(result: Prevalence, is_blind: bool) -> Iterator[str]:
    if not result.is_corrected:
        yield (
            "Shares are those of the classifier's labels, and are not corrected for its errors. Their 95% "
            "score intervals (Wilson, 1927) use an effective sample size over groups of reposts (Kish, 1965)."
        )
    else:
        whole = result.shares[0]
        if result.sample_macro_f1 is not None:
            how = "drawn at random and labelled without seeing the classifier's labels"
            how = how if is_blind else "labelled [say here how they were drawn at random, and labelled]"
            yield (
                f"On {count(whole.labelled, 'post')} that were {how}, its macro-F1 was "
                f"{100 * result.sample_macro_f1:.1f}."
            )
        if whole.known:
            yield (
                f"The {count(whole.known, 'post')} that it was trained on count with the labels that they "
                "were given."
            )
        yield (
            "Shares were corrected for its errors by prediction-powered inference (Angelopoulos et al., "
            "2023), from its scores as calibrated on that sample by ten-fold cross-fitting. Their 95% "
            "score intervals (Wilson, 1927) use an effective sample size over groups of reposts (Kish, 1965)."
        )
        if any(own.estimator == SYNTHETIC for own in result.main_findings()):
            yield (
                "Where a part had too few sampled posts, its share is the mean of the calibrated scores, "
                "with no interval; this assumes that the classifier errs there as it does elsewhere."
            )
    if result.differences:
        yield (
            "Intervals of differences combine those of the two shares (Newcombe, 1998), and are not "
            "adjusted for the number of comparisons."
        )


def _regression(result: Prevalence) -> Iterator[str]:
    if model := result.regression_model:
        lacking = f", leaving out {model.left_out:,} that lack a variable" * bool(model.left_out)
        yield f"We fitted the {model.kind} regression {model.formula} to {count(model.n, 'post')}{lacking}."
        if model.has_time:
            yield "Time is in years since the first post."
        yield from (f"The reference for {name} is {own}." for name, own in model.references.items())
        if model.corrected:
            yield (
                f"It was corrected with the {count(model.labelled, 'sampled post')} among those by "
                "design-based supervised learning (Egami et al., 2023), with a one-step jackknife."
            )
        elif model.has_labels:
            yield (
                "It takes the classifier's labels as true, so its estimates are uncorrected and may be "
                "biased."
            )
        yield (
            f"Standard errors are clustered by {model.clustered_by} ({count(model.clusters, 'cluster')}), "
            "and intervals use Satterthwaite's degrees of freedom."
        )
