"""Results as a notebook wants them."""

from collections.abc import Mapping, Sequence
from typing import Any

from lbsd_jax.errors import missing_extra


def frame(results: Mapping[str, Any], sections: Sequence[str]) -> Any:
    """Returns sections that go by split and model as a DataFrame, with a column for each figure."""
    try:
        import pandas
    except ImportError:
        raise missing_extra("A DataFrame", "pandas") from None
    return pandas.DataFrame(
        {"section": section, "split": split, "model": model, **figures}
        for section in sections
        for split, models in results.get(section, {}).items()
        for model, figures in models.items()
    )
