"""Visual question answering: a class for each answer, and a prior for each question type."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from lbsd_jax import columns
from lbsd_jax.analysis import summary
from lbsd_jax.analysis.controls import priors as controls
from lbsd_jax.columns import Columns
from lbsd_jax.config import Optimisation, Recipe, VqaSettings
from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses.entropy import Logits
from lbsd_jax.core.losses.objectives import Sigmoid, Softmax
from lbsd_jax.data import migrate, store
from lbsd_jax.data.prepared import Dataset, TrainStatistics
from lbsd_jax.data.vocabulary import MASK, PAD, SPECIAL_WORDS, Vocabulary, learn_vocabulary
from lbsd_jax.errors import UserError
from lbsd_jax.io import id_lists
from lbsd_jax.scoring import adaptation, priors, wording
from lbsd_jax.scoring.outcomes import Outcomes
from lbsd_jax.scoring.vqa import VqaScorer
from lbsd_jax.training.tasks.base import Examples, Shard, Task
from lbsd_jax.training.tasks.vqa_examples import InMemory, Regions, VqaExamples
from lbsd_jax.training.tasks.vqa_words import Words

_SHOWN = 4  # Right answers to illustrate, and as many wrong ones.


def _stored_rows(dataset: Dataset) -> Int[np.ndarray, " images"]:
    """Returns the store's row of each image that the data set asks about."""
    ids = np.concatenate([split["image_id"] for split in dataset.splits.values()])
    return dataset.features.require(columns.texts(sorted(set(ids.tolist()))))


def _sampled(
    human_ids: Int[Array, "batch humans"], examples: Int[Array, " batch"], key: PRNGKeyArray
) -> Int[Array, " batch"]:
    """Draws one in-vocabulary human answer each. Keyed by example, so devices do not matter."""

    def draw(ids: Array, example: Array) -> Array:
        weights = jnp.where(ids >= 0, 0, -jnp.inf)
        return ids[jax.random.categorical(jax.random.fold_in(key, example), weights)]

    return jax.vmap(draw)(human_ids, examples)


class Vqa(Task):
    supports_logit_adjustment = True
    offers = frozenset({"answer_counts"})
    settings_group = VqaSettings
    settings: VqaSettings
    text: Words

    def __init__(self, settings: VqaSettings, statistics: TrainStatistics, text: Words) -> None:
        super().__init__(settings, statistics, text)
        fields = dict(statistics.vocabulary)
        self.image = fields.pop("image")  # The extractor, and the regions' number and size.
        fields.pop("text", None)  # Only the backbone reads it.
        self.vocabulary = Vocabulary(**fields)
        self.labels = columns.texts(self.vocabulary.answers)
        self.classes, self.words = len(self.labels), len(SPECIAL_WORDS) + len(fields["words"])
        self.objective = Sigmoid() if settings.objective == "sigmoid" else Softmax()
        version = "current" if settings.metric == "vqa" else settings.metric
        self.scorer = VqaScorer(
            version, official=self.vocabulary.official, scales_lists=self.vocabulary.scales_lists
        )

    @classmethod
    def suited_to(cls, dataset: Dataset) -> Recipe:
        """Chooses the Unicode tokeniser for text that the papers' English one splits otherwise."""
        sample = dataset.splits["train"]["question"]
        sample = sample[:: 1 + len(sample) // 2000]
        english = columns.mapped(wording.TOKENIZERS["updn"], sample)
        unicode = columns.mapped(wording.TOKENIZERS["unicode"], sample)
        if np.mean([one != two for one, two in zip(english, unicode, strict=True)]) < 0.05:
            return {}
        return {"tokenizer": "unicode", "max_words": min(max(14, *map(len, unicode)), 40)}

    @classmethod
    def learn(cls, settings: VqaSettings, dataset: Dataset, text: Words) -> TrainStatistics:
        migrate.refuse_transposed(dataset.features)
        vectors = dataset.word_vectors if text.pretrained else None
        if vectors and vectors["vector"].shape[1] != settings.word_size:
            vectors = None
        vocabulary = learn_vocabulary(
            dataset.splits["train"],
            official=dataset.about["official"] or settings.metric == "vqa",
            tokenizer=settings.tokenizer,
            min_answer_count=settings.min_answer_count,
            max_answers=settings.max_answers,
            raw_answers=settings.sample_targets,
            # A word with a pretrained vector means something even if training never shows it.
            more_words=vectors["word"].tolist() if vectors else (),
        )
        if len(vocabulary.answers) < 2:
            raise UserError(
                f"Fewer than two answers occur {settings.min_answer_count} times in training. "
                "Lower --min_answer_count, or add questions."
            )
        features = dataset.features
        image = {"extractor": features.extractor, "size": features.size}
        image["regions"] = int(features.counts[_stored_rows(dataset)].max())
        fields = dataclasses.asdict(vocabulary) | {"image": image}
        about_text, tables = text.learn(settings, dataset, vocabulary)
        if about_text:
            fields["text"] = about_text
        tables = {f"tables/{name}": table for name, table in tables.items()}
        tables |= {"priors": vocabulary.priors(dataset.splits["train"])}
        tables |= {"answer_counts": vocabulary.answer_counts(dataset.splits["train"])}
        return TrainStatistics(fields, tables)

    def with_answers(self, new: Sequence[str]) -> "Vqa":
        """Returns the task with more classes, which training never saw."""
        fields, arrays = self.statistics.vocabulary, dict(self.statistics.arrays)
        for name, rows in self.text.answer_rows(self.statistics, new).items():
            arrays[f"tables/{name}"] = np.vstack([arrays[f"tables/{name}"], rows])
        for name in arrays.keys() & {"priors", "answer_counts"}:
            arrays[name] = np.pad(arrays[name], ((0, 0), (0, len(new))))
        statistics = TrainStatistics(fields | {"answers": [*fields["answers"], *new]}, arrays)
        return Vqa(self.settings, statistics, self.text)

    @classmethod
    def inputs(cls, dataset: Dataset) -> dict[str, Any]:
        return super().inputs(dataset) | {
            "extractor": store.identity(dataset.features.extractor),
            "features": dataset.features.fingerprint(_stored_rows(dataset)),
        }

    def describe(self, dataset: Dataset, optimisation: Optimisation) -> list[str]:
        sizes = [f"--{name}={getattr(self.settings, name)}" for name in self.text.sizes]
        sizes += [f"--batch_size={optimisation.batch_size}", f"--epochs={optimisation.epochs}"]
        summary.warn_of_low_ceiling(self.vocabulary, dataset.splits["train"])
        return [
            f"{len(self.vocabulary.words):,} words in training; {self.classes:,} answers "
            f"(--min_answer_count={self.settings.min_answer_count}); "
            f"{self.image['regions']} regions of {self.image['size']} features.",
            f"Sizes: {' '.join(sizes)}.",
        ]

    def _words(self, split: Columns) -> Int[np.ndarray, "questions words"]:
        front = self.text.pad_front
        return self.vocabulary.encode(split["question"], self.settings.max_words, pad_front=front)

    def _training_arrays(self, train: Columns) -> Columns:
        arrays = {"type_length": self.vocabulary.type_lengths(train)}
        if self.settings.sample_targets:
            arrays["human_ids"] = self.vocabulary.human_ids(train)
            arrays["example"] = np.arange(columns.length(train), dtype=np.int32)
        else:
            arrays["answer_ids"], arrays["answer_scores"] = self.vocabulary.targets(train)
        if self.settings.hints:
            ids, regions = train["question_id"], self.image["regions"]
            arrays["hints"] = id_lists.read_hints(self.settings.hints, ids, regions)
        return arrays

    def examples_about(self, split: Columns, images: np.ndarray, regions: Regions) -> VqaExamples:
        """Encodes questions about the given rows of `regions`."""
        if not self.settings.use_images:
            blank = InMemory(np.zeros((1, 1, self.image["size"]), np.float16))
            images, regions = np.zeros_like(images), blank
        arrays = {"words": self._words(split), "question_type": self.vocabulary.type_ids(split)}
        return VqaExamples(
            arrays | self.text.question_columns(self.statistics, split["question"]),
            images,
            regions,
            width=max(self.image["regions"], int(regions.counts[images].max())),
            questions_per_image=self.settings.questions_per_image,
            pack=self.settings.pack_questions and self.text.packed,
        )

    def examples(self, dataset: Dataset, split: str, resident: bool = False) -> Examples:
        table, features = dataset.splits[split], dataset.features
        if split == "train" and self.settings.sample_targets:
            known = set(self.vocabulary.answers)  # Other questions have no class to draw.
            table = columns.take(table, columns.mapped(known.__contains__, table["answer"], bool))
        examples = self.examples_about(table, features.require(table["image_id"]), features)
        if split == "train":
            examples.arrays |= self._training_arrays(table)
        if resident:
            places = np.searchsorted(np.unique(_stored_rows(dataset)), range(len(features.counts)))
            examples.device_rows = places.astype(np.int32)
        return examples

    def constants(self) -> dict[str, np.ndarray]:
        arrays = self.statistics.arrays
        types = self.vocabulary.question_types
        excess, penalty = priors.adjustment_tables(arrays["priors"], self.labels, types)
        constants = arrays | {"prior_excess": excess, "prior_penalty": penalty}
        if {"yes", "no"} <= set(answers := self.vocabulary.answers):
            constants["yes_and_no"] = np.array(
                [answers.index("yes"), answers.index("no")], np.int32
            )
        return constants

    def _targets(self, shard: Shard, key: PRNGKeyArray) -> Float[Array, "batch answers"]:
        if self.settings.sample_targets:
            return jax.nn.one_hot(_sampled(shard["human_ids"], shard["example"], key), self.classes)
        ids, scores = shard["answer_ids"], shard["answer_scores"]
        blank = jnp.zeros((len(ids), self.classes))
        return blank.at[jnp.arange(len(ids))[:, None], ids].add(scores)

    def expand(self, shard: Shard, constants: Shard, key: PRNGKeyArray | None) -> Batch:
        stored = shard.get("regions")
        if stored is None:
            stored = constants["resident"][shard["image_rows"]]
        batch = shard | {
            # Without the barrier, XLA converts the features again for each of their uses.
            "regions": jax.lax.optimization_barrier(stored.astype(float)),
            "prior": constants["priors"][shard["question_type"]],
            "prior_excess": constants["prior_excess"][shard["question_type"]],
            "packed_words": shard["words"],
        }
        if "answer_counts" in constants:  # Older runs did not count them.
            batch["answer_counts"] = constants["answer_counts"][shard["question_type"]]
        for name, table in constants.items():
            if name.startswith("tables/"):
                batch.setdefault("tables", {})[name.removeprefix("tables/")] = table
        if key is not None:
            is_word = shard["words"] != PAD
            after_type = is_word.cumsum(axis=1) > shard["type_length"][:, None]
            batch["content_mask"] = is_word & after_type
            batch |= {"targets": self._targets(shard, key), "mask_word": MASK}
        return batch

    def adjusted(self, logits: Logits, strength: Array, batch: Batch, constants: Shard) -> Logits:
        taken = strength * constants["prior_excess"] + abs(strength) * constants["prior_penalty"]
        logits += constants.get("ruled_out", 0) - taken[batch["question_type"]]
        if "offsets" not in constants:
            return logits
        if self.settings.objective == "sigmoid":  # A softmax then scales its outputs to sum to 1.
            logits = jax.nn.log_sigmoid(logits)
        return (logits + constants["offsets"][batch["question_type"]]) / constants["temperature"]

    def resident(self, dataset: Dataset) -> store.RegionTable | None:
        rows = np.unique(_stored_rows(dataset))
        table = store.RegionTable(dataset.features, rows, self.image["regions"])
        return table if self.settings.use_images else None

    def perturbed(self, examples: Examples) -> dict[str, Examples]:
        assert isinstance(examples, VqaExamples)
        return {"shuffled_images": examples.with_other_images()}

    def controls(self, dataset: Dataset) -> dict[str, Columns]:
        from lbsd_jax.analysis.controls import blind

        splits = dict(dataset.splits)
        train = splits.pop("train")
        question_only = controls.QuestionOnly(self.vocabulary, train, self.settings.max_words)
        guessed = blind.answers_by_split(splits, train)
        return {
            name: controls.prior_guesses(self.vocabulary, self.statistics.arrays["priors"], split)
            | {"question_only": question_only(split), "blind_model": guessed[name]}
            for name, split in splits.items()
        }

    def no_offsets(self) -> adaptation.Offsets:
        """Returns the offsets under which a pass gives the logits that `labelled` takes."""
        return np.zeros_like(self.statistics.arrays["priors"])

    def labelled(self, split: Columns, logits: np.ndarray) -> adaptation.Labels:
        """Returns what adapting needs of some answered questions, given the model's logits."""
        probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        spell = wording.normalize_answer if self.vocabulary.official else str
        main = self.vocabulary.human_ids({"answers": columns.mapped(spell, split["answer"])})
        truths = (main[:, None] == np.arange(self.classes)).astype(np.float32)
        groups = columns.factorize(split.get("group", split["image_id"]))[0]
        return adaptation.Labels(probabilities, truths, self.vocabulary.type_ids(split), groups)

    def ceiling(self, train: Columns, test: Columns) -> list[list[float]]:
        return controls.blind_ceiling(train, test).tolist()

    def illustrations(
        self, dataset: Dataset, outcomes: Outcomes, attention: np.ndarray | None
    ) -> list[dict[str, Any]]:
        """Picks right and wrong answers at random, "other" questions first: they need the image."""
        if attention is None or not outcomes.grades:
            return []
        questions = outcomes.questions
        order = np.random.default_rng(0).permutation(len(attention))
        order = order[np.argsort(questions["answer_type"][order] != "other", kind="stable")]
        right = outcomes.score()[order] > 0.5
        rows = np.concatenate([order[right][:_SHOWN], order[~right][:_SHOWN]])
        features, shown = dataset.features, []
        for row, image in zip(rows, features.require(questions["image_id"][rows]), strict=True):
            boxes = np.asarray(features.image(image).boxes)
            shown.append(
                {
                    "row": int(row),
                    "photo": features.photo(image),
                    "boxes": boxes.astype(float).round(3).tolist(),
                    "attention": attention[row, : len(boxes)].astype(float).round(4).tolist(),
                }
            )
        return shown
