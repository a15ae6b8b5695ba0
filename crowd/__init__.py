"""ic-CNN: count people by predicting a density map.

>>> import crowd
>>> crowd.load("fast").count(image).count
"""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crowd.counter import Counter
    from crowd.engines import EngineName


def load(model: str | os.PathLike[str] = "fast", engine: EngineName = "auto", scale: float | None = None) -> Counter:
    """A counter for a shipped model's name, a `.safetensors` file, or a run or study folder."""
    from crowd.counter import Counter
    from crowd.saved import read_model

    return Counter(read_model(model), engine, scale=scale)
