"""Whether what a data module holds out was also held out when a checkpoint was trained."""

import numpy as np

from fsreg.datamodules.base import EpisodicData
from fsreg.inference.model import TrainedModel


def may_have_trained_on(model: TrainedModel, data: EpisodicData) -> bool:
    """Whether the data's validation or test tasks could be among the model's training tasks.

    The fingerprint stands for the source, and the statistics of the training rows for the way that it was split.
    """
    trained_on, given = ([s.training_points, s.y_mean, s.y_std, *s.x_mean] for s in (model.schema, data.schema))
    same_rows = len(trained_on) == len(given) and np.allclose(trained_on, given, rtol=1e-7, atol=1e-12)
    same_source = model.config.get("fingerprint", data.splits.fingerprint) == data.splits.fingerprint
    stored = model.config.get("data", {})
    same_class = stored.get("class_path", stored.get("class", "")).rpartition(".")[2] == type(data).__name__
    # What is left is generated tasks, or another benchmark with a split of its own.
    is_unrelated = not (same_source or data.has_random_split or (same_class and hasattr(data, "path")))
    return not (same_rows and same_source) and not is_unrelated
