"""The commands that prepare data for training."""

import dataclasses

from lbsd_jax import console
from lbsd_jax.cli.parsing import ANY_NUMBER, Command
from lbsd_jax.config import setting
from lbsd_jax.data.request import FeatureOptions, Request
from lbsd_jax.io.paths import local


def _prepare(words: list[str], request: Request) -> None:
    """Reads and checks a data set's files, and stores them for training.

    lbsd prepare {vqacp_v2,vqacp_v1,vqa_v2} --data_dir=D (--source=DIR | --download) --features=PATH
    lbsd prepare custom --data_dir=D --train=FILE --test=FILE [--features=PATH]
        [--dataset=NAME] [--val=FILE] [--test=SPLIT=FILE]...
    lbsd prepare gqa_ood --data_dir=D --train=FILE --test={head,tail}=FILE --features=PATH
    lbsd prepare {squad,nli} --data_dir=D (--source=DIR | --download)
    """
    from lbsd_jax.benchmarks.preparing import prepare

    prepare(**vars(request) | {"name": words[0]})


@dataclasses.dataclass(frozen=True)
class _Features(FeatureOptions):
    out: str = setting(None, "The store to make, or to add to.")


def _features(words: list[str], flags: _Features) -> None:
    """Fills a feature store from photographs or published features. Rerunning continues.

    lbsd features SOURCE... --out=STORE
    """
    from lbsd_jax.data.features.fill import fill_store

    store = fill_store(words, local(flags.out), flags)
    regions = "-".join(map(str, sorted({store.counts.min(), store.counts.max()})))
    console.say(
        f"{store.folder}: {len(store.entries):,} images of {regions} x {store.size} features."
    )


COMMANDS = {
    "prepare": Command(_prepare, Request, ("data_dir",)),
    "features": Command(_features, _Features, ("out",), ANY_NUMBER),
}
