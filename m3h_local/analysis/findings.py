"""What a report finds: shares, differences and coefficients. Each is a fraction or has its own unit."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Literal

from m3h_local.analysis.metrics import Interval

if TYPE_CHECKING:
    import pandas

Unit = Literal["post", "group"]
# By kind of estimate, the estimator without a sample and with one.
ESTIMATORS = {
    "share": ("Wilson interval, uncorrected", "prediction-powered inference"),
    "difference": ("Newcombe interval, uncorrected", "prediction-powered inference, Newcombe interval"),
    "coefficient": ("cluster-robust regression, uncorrected", "design-based supervised learning"),
}
# For a part in which too few posts were sampled.
SYNTHETIC = "synthetic estimate from the whole sample"


@dataclass(frozen=True)
class Share:
    # None for the whole collection.
    split: str | None
    unit: Unit
    with_unfamiliar: bool
    label: str
    # A group whose posts differ counts in part.
    count: float
    n: int
    share: float
    interval: Interval
    # The sampled posts among its own. With too few, the corrected share has no interval.
    labelled: int
    corrected: float | None
    corrected_interval: Interval | None
    # The posts that count with the labels that the run was trained on. They are not among the `labelled`.
    known: int = 0
    # Among its posts, those with writing that could not be read.
    unread: int = 0
    period: str | None = None
    # The further blind labels, over the whole collection, for the width that was asked for. It is None if
    # none was, or if labelling every post would not do.
    more_labels: int | None = None

    @property
    def is_main(self) -> bool:
        return self.unit == "post" and self.with_unfamiliar


@dataclass(frozen=True)
class Difference:
    """The share of posts in `split`, less that in `versus`."""

    split: str
    versus: str
    label: str
    difference: float
    interval: Interval
    corrected: float | None
    corrected_interval: Interval | None


@dataclass(frozen=True)
class Coefficient:
    term: str
    estimate: float
    # None where the sample or the clusters are too few.
    interval: Interval | None
    # None then too, and where it is uncorrected.
    p: float | None


@dataclass(frozen=True)
class RegressionModel:
    formula: str
    kind: Literal["linear", "logistic"]
    n: int
    # The posts that lack one of its variables.
    left_out: int
    labelled: int
    clustered_by: str
    clusters: int
    # By variable, the category with which its others are compared.
    references: dict[str, str]
    # Whether it uses `time`, in years since the first post.
    has_time: bool
    # A formula that names no label needs no correction.
    has_labels: bool
    corrected: bool


@dataclass(frozen=True)
class Finding:
    """One estimate, as a row of a table."""

    kind: str
    # A label, or a regression's term.
    name: str
    part: str | None
    versus: str | None
    period: str | None
    estimate: float
    low: float | None
    high: float | None
    p: float | None
    corrected: bool
    estimator: str
    n: int | None = None
    labelled: int | None = None
    unread: int | None = None
    more_labels: int | None = None
    unit: Unit = "post"
    with_unfamiliar: bool = True


@dataclass(frozen=True)
class Prevalence:
    """With 95% intervals. Failed rows are in no denominator."""

    n: int
    failed: int
    by: str | None
    shares: list[Share]
    # The same for having any label but `none`. Empty if every post has one and no sample says otherwise.
    any_label: list[Share] = field(default_factory=list)
    # As in the predictions.
    basis: Literal["labels", "definitions"] = "labels"
    calibrated: bool = True
    # The posts with writing that could not be read, whether they were classified or failed.
    unread: int = 0
    differences: list[Difference] = field(default_factory=list)
    # The shares in each period, and the posts that are in none for lack of a date.
    over: str | None = None
    trend: list[Share] = field(default_factory=list)
    undated: int = 0
    regression: list[Coefficient] = field(default_factory=list)
    regression_model: RegressionModel | None = None
    # Of the classifier on the sampled posts.
    sample_macro_f1: float | None = None
    methods: str = ""

    @property
    def is_corrected(self) -> bool:
        return bool(self.shares) and self.shares[0].corrected is not None

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(map(asdict, self.shares))

    def estimates(self) -> "pandas.DataFrame":
        """The table that `--table` writes."""
        import pandas

        return pandas.DataFrame(map(asdict, self.findings()), columns=list(Finding.__annotations__))

    def main_findings(self) -> list[Finding]:
        """Of all the posts, and corrected if they can be."""
        return [
            own
            for own in self.findings()
            if (own.corrected == self.is_corrected or own.kind == "coefficient")
            if own.unit == "post" and own.with_unfamiliar
        ]

    def findings(self) -> Iterator[Finding]:
        for share in sorted((*self.shares, *self.any_label), key=lambda own: own.split or "") + self.trend:
            counts = share.n, share.labelled, share.unread
            where, base = (
                ("share", share.label, share.split, None, share.period),
                (share.unit, share.with_unfamiliar),
            )
            plain, powered = ESTIMATORS["share"]
            yield Finding(*where, share.share, *share.interval, None, False, plain, *counts, None, *base)
            if share.corrected is not None:
                low, high = share.corrected_interval or (None, None)
                estimator = powered if share.corrected_interval else SYNTHETIC
                yield Finding(
                    *where,
                    share.corrected,
                    low,
                    high,
                    None,
                    True,
                    estimator,
                    *counts,
                    share.more_labels,
                    *base,
                )
        for gap in self.differences:
            between, (plain, powered) = (
                ("difference", gap.label, gap.split, gap.versus, None),
                ESTIMATORS["difference"],
            )
            yield Finding(*between, gap.difference, *gap.interval, None, False, plain)
            if gap.corrected is not None:
                low, high = gap.corrected_interval or (None, None)
                yield Finding(
                    *between, gap.corrected, low, high, None, True, powered if low is not None else SYNTHETIC
                )
        if model := self.regression_model:
            estimator = (
                ESTIMATORS["coefficient"][model.corrected]
                if model.has_labels
                else "cluster-robust regression"
            )
            for own in self.regression:
                low, high = own.interval or (None, None)
                yield Finding(
                    "coefficient",
                    own.term,
                    None,
                    None,
                    None,
                    own.estimate,
                    low,
                    high,
                    own.p,
                    model.corrected,
                    f"{estimator} ({model.kind})",
                    model.n,
                    model.labelled,
                )
