"""Head labels in the formats of public data sets and labelling tools, recognised from a folder or an S3 prefix."""

from rayjobs.io.labels.dataset import read_labelled, read_mixed
from rayjobs.io.labels.splits import FOLDS, Split, split_fold
from rayjobs.io.labels.types import LabelledImage, LabelledSet, Points, Problem

__all__ = [
    "FOLDS",
    "LabelledImage",
    "LabelledSet",
    "Points",
    "Problem",
    "Split",
    "read_labelled",
    "read_mixed",
    "split_fold",
]
