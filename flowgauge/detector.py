"""The Python API: a scikit-learn outlier estimator."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from flowgauge.models import store
from flowgauge.models.defects.maps import as_columns
from flowgauge.models.engines.cpu import Compiling
from flowgauge.models.errors import InputError
from flowgauge.models.judge import LARGE_BATCH_ROWS
from flowgauge.models.model import Model
from flowgauge.models.schema import Reasons
from flowgauge.training.config import read_config
from flowgauge.training.export import Artifact, export, save
from flowgauge.training.files import read_table
from flowgauge.training.job import train
from flowgauge.training.offline.drift import measure_drift
from flowgauge.training.offline.score import explain_as_sent, read_rows
from flowgauge.training.optim import distributed
from flowgauge.training.options import Options
from flowgauge.training.table.identifiers import FREE_TEXT

PathLike = str | os.PathLike[str]
_OPTION_NAMES = {"transform_type": "transform", "random_state": "seed", "verbose": "progress"}


@dataclass(eq=False, repr=False)
class FlowDetector(OutlierMixin, BaseEstimator):
    """Learn what normal rows look like, and flag others at a chosen false-alarm rate.

    Wherever a method takes `X`, it may be a DataFrame, an array, a list of rows or the path of a file. Images
    come as an array, a list or a folder, and texts as a list of strings. The parameters are the options of
    `flowgauge train`.

    Args:
        arch: The flow's architecture. "auto" also compares each row with its neighbours, and detects best.
        false_alarm_rate: The share of normal rows to flag. "auto" is 1%, or the least that few rows allow.
        random_state: The same seed gives the same model on the same machine.
        kind: The kind of input. By default the data shows it.
        layers: How many transforms the flow has.
        hidden: The units in each of a transform's two hidden layers.
        transform_type: "affine" or "spline", for the architectures "maf" and "iaf".
        epochs: The most passes over the rows.
        ignore: Columns to leave out.
        context: Columns that are given, so that only the others are judged.
        types: For a column's name, the type to read it as.
        group: A column, such as the patient, whose rows belong together. The rate holds for new values.
        segment: A column within each value of which the rate holds.
        label: A column in which 1 marks a known anomaly.
        classes: For texts, a column that says which class, such as an intent, each belongs to.
        contamination: About this share of the rows are anomalies that have no label.
        time: The column that orders a time series, in which each row is judged given its past.
        series: The column that tells several time series apart.
        window: How many earlier rows a row of a time series is judged by.
        backbone: For images and texts, the pretrained network, as a Hugging Face name or a folder.
        image_size: For images, the side of the square that the backbone sees.
        candidate: `save` adds the version without making it current.
        config: A TOML file of options. It gives the parameters that are left at their defaults.
        device: "auto", "cpu", "cuda" or "cuda:N".
        verbose: Show progress bars on a terminal.

    Example:
        >>> from flowgauge.demo import tumours
        >>> benign, malignant = tumours()
        >>> detector = FlowDetector(false_alarm_rate=0.05, random_state=0, epochs=5).fit(benign)
        >>> detector.predict(malignant[:2])
        array([-1, -1])
        >>> detector.explain(benign[:1].assign(area=5000), top=1)[0][0]["column"]
        'area'
    """

    arch: str = "auto"
    false_alarm_rate: float | str = "auto"
    random_state: int | np.random.RandomState | None = None
    _: KW_ONLY
    kind: str | None = None
    layers: int | None = None
    hidden: int | None = None
    transform_type: str | None = None
    epochs: int | None = None
    ignore: Sequence[str] = ()
    context: Sequence[str] = ()
    types: Mapping[str, str] | None = None
    group: str | None = None
    segment: str | None = None
    label: str | None = None
    classes: str | None = None
    contamination: float = 0.0
    time: str | None = None
    series: str | None = None
    window: int | None = None
    backbone: str | None = None
    image_size: int | None = None
    candidate: bool = False
    config: PathLike | None = None
    device: str = "auto"
    verbose: bool = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train and calibrate a model, and return the detector.

        Args:
            X: Normal rows, images or texts. A warning names each column that is left out.
            y: Not used. To give known anomalies, name a column of `X` in `label`.
        """
        model = train(Path(X) if _is_path(X) else X, self._options())
        for name, reason in model.manifest["training"].get("ignored", {}).items():
            if reason.startswith(FREE_TEXT):
                keeps = f"types={{{name!r}: 'text'}} models it"
                warnings.warn(f"column {name!r} is left out as free text; {keeps}", stacklevel=2)
            elif reason.startswith(("a ", "an ")):  # and not by the user's own choice
                warnings.warn(f"column {name!r} is left out as {reason}; `types` keeps it", stacklevel=2)
        return self._adopt(model, None)

    def _options(self) -> Options:
        rate, seed, config = self.false_alarm_rate, self.random_state, self._config()
        seed = config.get("seed") if seed is None else seed
        if isinstance(rate, str) and rate != "auto":
            raise InputError(f'false_alarm_rate must be "auto" or a number between 0 and 1, not {rate!r}')
        if seed is None:
            seed = 0 if distributed.world_size() > 1 else int(np.random.default_rng().integers(2**31))
        names = [field.name for field in fields(FlowDetector) if field.name != "config"]
        given = {_OPTION_NAMES.get(name, name): getattr(self, name) for name in names}
        given |= {
            "false_alarm_rate": None if isinstance(rate, str) else float(rate),
            "ignore": [self.ignore] if isinstance(self.ignore, str) else self.ignore,
            "context": [self.context] if isinstance(self.context, str) else self.context,
            "types": self.types or {},
            "seed": int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)),
        }
        for name in given.keys() & config.keys() - {"seed"}:
            if not given[name] or given[name] == getattr(Options(), name):
                given[name] = config[name]
        return Options(**given)

    def _config(self) -> dict[str, Any]:
        return {} if self.config is None else read_config(Path(self.config))

    def _adopt(self, model: Model, artifact: Artifact | None) -> Self:
        # A program that scores a row alone is answering rows as they come, and compiling gains most on those.
        model.compile_for_cpu(Compiling(LARGE_BATCH_ROWS, lone_rows=True))
        self.model_, self._artifact = model, artifact
        self.false_alarm_rate_ = model.calibration.false_alarm_rate
        self.offset_ = -model.calibration.threshold(self.false_alarm_rate_)
        self.n_features_in_ = len(model.schema.source_names)
        self.__dict__.pop("feature_names_in_", None)
        if model.schema.named:
            self.feature_names_in_ = np.array(model.schema.source_names, dtype=object)
        return self

    @property
    def _model(self) -> Model:
        try:
            return self.model_
        except AttributeError:
            raise NotFittedError("this FlowDetector is not fitted yet: call fit, or flowgauge.load") from None

    def _rows(self, X: Any, latent: bool = False) -> np.ndarray:
        if _is_path(X):
            return np.concatenate([rows for _, rows in read_rows(self._model, Path(X))])
        return self._model.schema.from_python(X, latent)

    def log_prob(self, X: Any) -> np.ndarray:
        """The exact log-density of each row of `X`, in nats and the data's own units."""
        return self._model.log_prob(self._rows(X))

    def score_samples(self, X: Any) -> np.ndarray:
        """The negated `score` of each row of `X`, so that higher is more normal, as scikit-learn has it."""
        return -self._model.score(self._rows(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """`score_samples` less `offset_`, which is negative for the rows that are flagged.

        With `segment`, the result is also shifted by the difference of each segment's own threshold.
        """
        model, rows = self._model, self._rows(X)
        shifts = model.calibration.threshold_shifts(rows)
        return -model.score(rows) - self.offset_ + shifts

    def predict(self, X: Any) -> np.ndarray:
        """For each row of `X`, -1 if it is flagged and 1 if it is normal."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def p_value(self, X: Any) -> np.ndarray:
        """For each row of `X`, the share of normal rows that are at least as unusual."""
        model, rows = self._model, self._rows(X)
        return model.calibration.p_values(model.score(rows), rows)

    def judge(self, X: Any, maps: bool = False) -> pd.DataFrame:
        """Each row's `log_prob`, `score`, `p_value` and `is_ood`, with a DataFrame's own index.

        Args:
            X: The rows to judge.
            maps: For a model of defects, add each image's `heat_map` and `boxes`, in its own pixels.
        """
        if maps:
            verdicts, found = self._model.with_maps().judge_with_maps(self._rows(X), None)
            return pd.DataFrame(verdicts._asdict() | as_columns(found))
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(self._model.judge(self._rows(X))._asdict(), index)

    def explain(self, X: Any, top: int = 3) -> list[Reasons]:
        """Say why each row is unusual.

        Args:
            X: The rows to explain.
            top: How many reasons to give for each row.

        Returns:
            A list for each row, of dicts with the `column`, its `value`, the `expected` value, and the
            `contribution` of that cell to the score. In a text the `value` is a word, from `start` to `end`.
        """
        model = self._model
        explanations: list[Reasons] = []
        for source, rows in read_rows(model, Path(X)) if _is_path(X) else [(X, self._rows(X))]:
            explanations += explain_as_sent(model, source, rows, list(range(len(rows))), top)
        return explanations

    def drift(self, X: Any, false_alarm_rate: float = 0.01) -> dict[str, Any]:
        """Test whether a batch as a whole has shifted away from the training rows.

        Args:
            X: The batch.
            false_alarm_rate: How often a batch that has not shifted may be called drifted.

        Returns:
            A dict with `drifted`, its `p_value`, and the `columns` that have shifted, largest shift first.
        """
        return measure_drift(self._model, [self._rows(X)], false_alarm_rate)

    def sample(
        self,
        n: int = 1,
        seed: int | None = None,
        temperature: float = 1.0,
        context: Any = None,
        history: Any = None,
    ) -> Any:
        """Draw new rows from the fitted density.

        Args:
            n: How many rows to draw.
            seed: The same seed draws the same rows.
            temperature: Scales the noise of the numbers. Below 1, they stay nearer their usual values.
            context: For a model with context columns, their values: one dict, or one row for each sample.
            history: For a time series, the rows that the drawn ones follow.

        Returns:
            A DataFrame if the columns have names or types, and else an array.
        """
        model = self._model
        if model.schema.history_rows or history is not None:
            past = read_table(Path(history)) if _is_path(history) else history
            return model.forecast(n, seed, temperature, context, past)[0]
        return model.schema.to_python(model.draw(n, seed, temperature, context))

    def encode(self, X: Any, layers: bool = False) -> Any:
        """Map rows to the latent space, where normal rows are standard normal noise.

        Args:
            X: The rows to map.
            layers: Return a list of the points after each layer, which ends with the latent points.
        """
        path = self._model.encode(self._rows(X))
        points = [self._model.schema.to_python(rows, latent=True) for rows in (path if layers else path[-1:])]
        return points if layers else points[-1]

    def decode(self, latent: Any, layers: bool = False) -> Any:
        """Map latent points back to rows, which undoes `encode`.

        Args:
            latent: Points in the form that `encode` returns.
            layers: Return a list of the points after undoing each layer, which ends with the rows.
        """
        *path, rows = self._model.decode(self._rows(latent, latent=True))
        to_python = self._model.schema.to_python
        if layers:
            return [*(to_python(point, latent=True) for point in path), to_python(rows)]
        return to_python(rows)

    def compile(self) -> Self:
        """Compile the model for its device, which pays where many calls follow.

        On a CPU the first call of each method then takes about a second. Without this, only lone rows and
        batches of 2,048 or more use compiled code. On a GPU the first batch of each size takes seconds.
        """
        self._model.compile_for_cpu(Compiling(from_rows=0, lone_rows=True))
        self._model.fuse_kernels()
        return self

    def save(self, path: PathLike, candidate: bool = False) -> Path:
        """Add this model to the folder as its newest version, and return the folder.

        Args:
            path: The model folder, which is made if need be.
            candidate: Do not make it the current version. With a warning, the same happens to a model that
                could not answer the current version's requests.
        """
        model = self._model
        rate = model.calibration.false_alarm_rate
        if (self.false_alarm_rate_, self.offset_) != (rate, -model.calibration.threshold(rate)):
            raise InputError(
                "offset_ or false_alarm_rate_ was changed, but a saved model takes its threshold from its "
                "calibration; fit with the false_alarm_rate that you want, or give that rate when scoring"
            )
        if distributed.rank() == 0:
            candidate = candidate or self.candidate or self._config().get("candidate", False)
            version = save(model, self._artifact or export(model), Path(path), candidate)
            if objection := store.objection(Path(path), version):
                warnings.warn(f"saved as a candidate, because {objection}", stacklevel=2)
        return Path(path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags


def load(path: PathLike, version: int | None = None, device: str = "auto") -> FlowDetector:
    """A saved model, the folder's current version or `FOLDER:N`. Loading runs its code: trust its source."""
    folder, version = store.choose(Path(path), version)
    manifest, files = store.read(folder, version)
    model = Model.from_files(folder, version, manifest, files, device)
    detector = FlowDetector(false_alarm_rate=model.calibration.false_alarm_rate, device=device)
    return detector.set_params(**manifest["training"]["parameters"])._adopt(model, Artifact(manifest, files))


def _is_path(X: Any) -> bool:
    return isinstance(X, str | os.PathLike)
