"""Visual question answering: a class for each answer, and a prior for each question type."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.config import Config
from lbsd_jax.data import store
from lbsd_jax.data.batches import Examples, Shard
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.losses.objectives import Sigmoid, Softmax
from lbsd_jax.runs.folder import TrainStatistics
from lbsd_jax.tasks.base import Grades, Task
from lbsd_jax.tasks.vqa import accuracy as vqa
from lbsd_jax.tasks.vqa import controls, side_files
from lbsd_jax.tasks.vqa import summary as vqa_summary
from lbsd_jax.tasks.vqa import vocabulary as vqa_vocabulary
from lbsd_jax.tasks.vqa.examples import OneImage, Regions, VqaExamples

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
    def __init__(self, config: Config, statistics: TrainStatistics) -> None:
        super().__init__(config, statistics)
        fields = dict(statistics.vocabulary)
        self.image = fields.pop("image")  # The extractor, and the regions' number and size.
        self.vocabulary = vqa_vocabulary.Vocabulary(**fields)
        self.classes = len(self.vocabulary.answers)
        self.objective = Sigmoid() if config.objective == "sigmoid" else Softmax()
        self._version = config.metric if self.vocabulary.official else "folded"
        self.metric = vqa.METRIC_NAMES[self._version]
        self.labels = columns.texts(self.vocabulary.answers)
        self._device_rows: np.ndarray | None = None

    @classmethod
    def suggestions(cls, config: Config, dataset: Dataset) -> dict[str, Any]:
        if config.skip_thoughts:
            return {"question_size": 2400, "word_size": 620}
        if dataset.word_vectors and config.backbone != "smrl":
            return {"word_size": dataset.word_vectors["vector"].shape[1]}
        return {}

    @classmethod
    def learn(cls, config: Config, dataset: Dataset) -> TrainStatistics:
        vectors = dataset.word_vectors if config.backbone == "updn" else None
        vocabulary = vqa_vocabulary.learn_vocabulary(
            dataset.splits["train"],
            official=dataset.about["official"],
            tokenizer=config.tokenizer,
            min_answer_count=config.min_answer_count,
            max_answers=config.max_answers,
            raw_answers=config.sample_targets,
            # A word with a pretrained vector means something even if training never shows it.
            more_words=vectors["word"].tolist() if vectors else (),
        )
        if len(vocabulary.answers) < 2:
            raise UserError(
                f"Fewer than two answers occur {config.min_answer_count} times in training. "
                "Lower --min_answer_count, or add questions."
            )
        features = dataset.features
        image = {"extractor": features.extractor, "size": features.size}
        image["regions"] = int(features.counts[_stored_rows(dataset)].max())
        priors = vocabulary.priors(dataset.splits["train"])
        return TrainStatistics(
            dataclasses.asdict(vocabulary) | {"image": image}, {"priors": priors}
        )

    @classmethod
    def inputs(cls, config: Config, dataset: Dataset) -> dict[str, Any]:
        return super().inputs(config, dataset) | {
            "extractor": store.identity(dataset.features.extractor),
            "features": dataset.features.fingerprint(_stored_rows(dataset)),
        }

    def sizes(self) -> dict[str, Any]:
        words = len(vqa_vocabulary.SPECIAL_WORDS) + len(self.vocabulary.words)
        return {"words": words, "answers": self.classes}

    def describe(self, dataset: Dataset) -> list[str]:
        config = self.config
        vqa_summary.warn_of_low_ceiling(self.vocabulary, dataset.splits["train"])
        return [
            f"{len(self.vocabulary.words):,} words; {self.classes:,} answers "
            f"(--min_answer_count={config.min_answer_count}); "
            f"{self.image['regions']} regions of {self.image['size']} features.",
            f"Sizes: --question_size={config.question_size} --joint_size={config.joint_size} "
            f"--batch_size={config.batch_size} --epochs={config.epochs}.",
        ]

    def _words(self, split: Columns) -> Int[np.ndarray, "questions words"]:
        front = self.config.backbone == "updn"
        return self.vocabulary.encode(split["question"], self.config.max_words, pad_front=front)

    def _training_arrays(self, train: Columns) -> Columns:
        arrays = {"type_length": self.vocabulary.type_lengths(train)}
        if self.config.sample_targets:
            arrays["human_ids"] = self.vocabulary.human_ids(train)
            arrays["example"] = np.arange(columns.length(train), dtype=np.int32)
        else:
            arrays["answer_ids"], arrays["answer_scores"] = self.vocabulary.targets(train)
        if self.config.hints:
            ids, regions = train["question_id"], self.image["regions"]
            arrays["hints"] = side_files.read_hints(self.config.hints, ids, regions)
        return arrays

    def examples_about(
        self, split: Columns, images: np.ndarray, regions: Regions, labels: Columns | None = None
    ) -> VqaExamples:
        """Encodes questions about the given rows of `regions`."""
        config, on_device = self.config, self._device_rows
        if not config.use_images:
            blank = OneImage(np.zeros((1, self.image["size"]), np.float16))
            images, regions, on_device = np.zeros_like(images), blank, None
        arrays = {"words": self._words(split), "question_type": self.vocabulary.type_ids(split)}
        return VqaExamples(
            arrays | (labels or {}),
            images,
            regions,
            width=max(self.image["regions"], int(regions.counts[images].max())),
            questions_per_image=config.questions_per_image,
            pack=config.pack_questions and config.backbone == "updn",
            device_rows=on_device,
        )

    def examples(self, dataset: Dataset, split: str) -> Examples:
        table = dataset.splits[split]
        if split == "train" and self.config.sample_targets:
            known = set(self.vocabulary.answers)  # Other questions have no class to draw.
            table = columns.take(table, columns.mapped(known.__contains__, table["answer"], bool))
        labels = self._training_arrays(table) if split == "train" else None
        images = dataset.features.require(table["image_id"])
        return self.examples_about(table, images, dataset.features, labels)

    def constants(self) -> dict[str, np.ndarray]:
        return {"priors": self.statistics.arrays["priors"]}

    def keep_on_device(self, dataset: Dataset, capacity: float) -> dict[str, Any]:
        rows, features = np.unique(_stored_rows(dataset)), dataset.features
        table = store.RegionTable(features, rows, self.image["regions"])
        if table.nbytes > capacity or not self.config.use_images:
            return {}
        self._device_rows = np.searchsorted(rows, np.arange(len(features.counts))).astype(np.int32)
        return {"regions": table}

    def _targets(self, shard: Shard, key: PRNGKeyArray) -> Float[Array, "batch answers"]:
        if self.config.sample_targets:
            return jax.nn.one_hot(_sampled(shard["human_ids"], shard["example"], key), self.classes)
        ids, scores = shard["answer_ids"], shard["answer_scores"]
        blank = jnp.zeros((len(ids), self.classes))
        return blank.at[jnp.arange(len(ids))[:, None], ids].add(scores)

    def expand(
        self, shard: Shard, constants: Mapping[str, Array], key: PRNGKeyArray | None
    ) -> dict[str, Any]:
        if (stored := shard.get("regions")) is None:
            stored = constants["regions"][shard["image_rows"]]
        batch = shard | {
            # Without the barrier, XLA converts the features again for each of their uses.
            "regions": jax.lax.optimization_barrier(stored.astype(float)),
            "prior": constants["priors"][shard["question_type"]],
        }
        if key is None:
            return batch
        real = shard["words"] != vqa_vocabulary.PAD
        return batch | {
            "targets": self._targets(shard, key),
            "content_mask": real & (real.cumsum(axis=1) > shard["type_length"][:, None]),
            "mask_word": vqa_vocabulary.MASK,
        }

    def grader(self, split: Columns) -> Callable[[np.ndarray], Grades] | None:
        if "answers" not in split:
            return None
        grade = vqa.Grader(split["answers"], self._version)
        return lambda answers: {"score": grade(answers)}

    def summarize(self, split: Columns, grades: Grades) -> dict[str, float]:
        return vqa.summarize(grades["score"], split["answer_type"])

    def submission(self, split: Columns, answers: np.ndarray) -> Any:
        pairs = zip(split["question_id"], answers, strict=True)
        return [{"question_id": vqa.official_id(key), "answer": answer} for key, answer in pairs]

    def details(self, split: Columns) -> Columns:
        return super().details(split) | {"cluster": split.get("group", split["image_id"])}

    def perturbed(self, examples: Examples) -> dict[str, Examples]:
        assert isinstance(examples, VqaExamples)
        return {"shuffled_images": examples.with_other_images()}

    def controls(self, dataset: Dataset) -> Callable[[Columns], dict[str, np.ndarray]]:
        train, priors = dataset.splits["train"], self.statistics.arrays["priors"]
        shape = (self.sizes()["words"], self.classes)
        blind = controls.QuestionOnly(self._words(train), *self.vocabulary.targets(train), shape)

        inverted = controls.inverted_prior_answers(priors, self.labels)

        def answer(split: Columns) -> dict[str, np.ndarray]:
            types = self.vocabulary.type_ids(split)
            return {
                "prior": self.labels[controls.prior_answers(priors)[types]],
                "inverted_prior": self.labels[inverted[types]],
                "question_only": self.labels[blind(self._words(split))],
            }

        return answer

    def illustrations(
        self, dataset: Dataset, details: Columns, attention: np.ndarray | None
    ) -> list[dict[str, Any]]:
        """Picks right and wrong answers at random, "other" questions first: they need the image."""
        if attention is None or "score/debiased/student_1" not in details:
            return []
        order = np.random.default_rng(0).permutation(len(attention))
        order = order[np.argsort(details["answer_type"][order] != "other", kind="stable")]
        right = details["score/debiased/student_1"][order] > 0.5
        rows = np.concatenate([order[right][:_SHOWN], order[~right][:_SHOWN]])
        features, shown = dataset.features, []
        for row, image in zip(rows, features.require(details["image_id"][rows]), strict=True):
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
