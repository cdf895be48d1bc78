"""The timed actions (fit, transform, save and load) for Spark estimators and single-machine libraries."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml import Pipeline
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from benchmarks.cases import Case, Contender, Trial
from benchmarks.datasets import WARM_UP_ROW_COUNT, Ratings, Table, prepare_generated_input

DEFAULT_TIMEOUT = 20
EVALUATION_ROW_COUNT = 20_000
# Training set size of a model that is fitted only to benchmark its transform or persistence.
_SUBSAMPLE_ROW_COUNT = 20_000


def _compute_accuracy(model: Any, rows: DataFrame) -> str:
    return f"accuracy {model.transform(rows).select(F.expr('mean(int(label = prediction))')).first()[0]:.4f}"


def _compute_rmse(label: str, model: Any, rows: DataFrame) -> str:
    return f"rmse {model.transform(rows).select(F.expr(f'sqrt(mean(pow({label} - prediction, 2)))')).first()[0]:.4f}"


def _compute_explained_variance(model: Any, _: DataFrame) -> str:
    return f"explained {model.explainedVariance.toArray().sum():.5f}"


# Module name -> (estimator class names, column parameters, quality metric on a sample of the training rows).
_ESTIMATOR_MODULES: dict[str, tuple[str, dict[str, str], Callable[[Any, DataFrame], str]]] = {
    "fpm": ("FPGrowth Apriori", {}, lambda model, _: f"{model.freqItemsets.count():,} itemsets"),
    "clustering": ("KMeans BisectingKMeans", {}, lambda model, _: f"SSE {model.summary.trainingCost:,.0f}"),
    "recommendation": ("ALS ItemCF UserCF SVDRecommender", {}, partial(_compute_rmse, "rating")),
    "classification": (
        "DecisionTreeClassifier NaiveBayes LinearSVC ID3Classifier C45Classifier KNNClassifier",
        {},
        _compute_accuracy,
    ),
    "regression": (
        "DecisionTreeRegressor LinearRegression ModelTreeRegressor StagewiseRegression LocallyWeightedRegression",
        {"labelCol": "target"},
        partial(_compute_rmse, "target"),
    ),
    "feature": ("PCA TruncatedSVD", {"inputCol": "features", "outputCol": "prediction"}, _compute_explained_variance),
}


@dataclass(frozen=True, eq=False)
class SparkProgram:
    """An estimator of `package`, mlspark or pyspark.ml. Input that MLlib does not accept is converted first."""

    package: str
    class_name: str
    data: Any
    params: dict[str, Any] = field(default_factory=dict)
    # Operation applied to the input frame: "cached", "filtered", "assembled" or none.
    preprocessing: str = ""

    uses_spark = True

    @property
    def name(self) -> str:
        return "mlspark" if self.package == "mlspark" else "MLlib"

    @property
    def module(self) -> str:
        return next(
            module for module, (class_names, *_) in _ESTIMATOR_MODULES.items() if self.class_name in class_names.split()
        )

    def fit(self, trial: Trial, subsample: bool = False) -> Any:
        frame, params = self._read_frame(trial), self.params | _ESTIMATOR_MODULES[self.module][1]
        if isinstance(self.data, Table) and "features" not in frame.columns:
            params["featureCols"] = self.data.features
        estimator = getattr(import_module(f"{self.package}.{self.module}"), self.class_name)(**params)
        if self.name == "MLlib" and isinstance(self.data, Ratings) and self.data.use_strings:
            indexer = StringIndexer(inputCols=["user", "item"], outputCols=["u", "i"])
            estimator = Pipeline(stages=[indexer, estimator.setParams(userCol="u", itemCol="i")])
        model = estimator.fit(frame.limit(_SUBSAMPLE_ROW_COUNT).repartition(2).cache() if subsample else frame)
        if self.module == "fpm":
            model.freqItemsets.write.format("noop").mode("overwrite").save()
        return model

    def write_predictions(self, model: Any, trial: Trial) -> None:
        model.transform(self._read_frame(trial)).select("prediction").write.parquet(trial.output)

    def write_recommendations(self, model: Any, trial: Trial) -> None:
        model.recommendForAllUsers(10).write.parquet(trial.output)

    def save(self, model: Any, directory: str) -> Callable[[], Any]:
        """Save `model` to `directory` and return a function that loads it."""
        model.save(directory)
        return partial(type(model).load, directory)

    def evaluate_quality(self, trial: Trial, model: Any) -> str:
        return (
            _ESTIMATOR_MODULES[self.module][2](
                model, self._read_frame(_select_first_file(trial)).limit(EVALUATION_ROW_COUNT)
            )
            if model
            else ""
        )

    def _read_frame(self, trial: Trial) -> DataFrame:
        frame, feature_format = trial.spark.read.parquet(trial.input), getattr(self.data, "feature_format", "")
        if self.preprocessing == "assembled" or (self.name == "MLlib" and feature_format == "columns"):
            frame = VectorAssembler(inputCols=self.data.features, outputCol="features").transform(frame)
        elif self.name == "MLlib" and feature_format == "arrays":
            frame = frame.withColumn("features", array_to_vector("features"))
        if self.preprocessing == "filtered":
            return frame.where("target > -9")
        return frame.cache() if self.preprocessing == "cached" else frame


@dataclass(frozen=True, eq=False)
class LibraryProgram:
    """An estimator with scikit-learn's interface. If `label` is None, it is unsupervised."""

    name: str
    create_estimator: Callable[[], Any]
    data: Any
    label: str | None = None

    uses_spark = False

    def fit(self, trial: Trial, subsample: bool = False) -> Any:
        matrix, columns = self.data.read_arrays(trial.local_input)
        rows = slice(_SUBSAMPLE_ROW_COUNT if subsample else None)
        return self.create_estimator().fit(matrix[rows], self.label and columns[self.label].to_numpy()[rows])

    def write_predictions(self, model: Any, trial: Trial) -> None:
        results = (model.predict if self.label else model.transform)(self.data.read_arrays(trial.local_input)[0])
        columns = results.reshape(len(results), -1).T
        trial.local_output.mkdir(parents=True)
        pq.write_table(pa.table(list(columns), list(map(str, range(len(columns))))), trial.local_output / "0.parquet")

    def save(self, model: Any, directory: str) -> Callable[[], Any]:
        Path(directory).mkdir(parents=True)
        Path(directory, "model").write_bytes(pickle.dumps(model))
        return lambda: pickle.loads(Path(directory, "model").read_bytes())

    def evaluate_quality(self, trial: Trial, model: Any) -> str:
        if not model or not isinstance(self.data, Table):
            return ""
        matrix, columns = self.data.read_arrays((_select_first_file(trial) if self.label else trial).local_input)
        if not self.label:
            return f"explained {(model.singular_values_**2).sum() / (matrix**2).sum():.5f}"
        errors = model.predict(matrix[:EVALUATION_ROW_COUNT]) - columns[self.label].to_numpy()[:EVALUATION_ROW_COUNT]
        return (
            f"accuracy {np.mean(errors == 0):.4f}" if self.label == "label" else f"rmse {np.mean(errors**2) ** 0.5:.4f}"
        )


def _select_first_file(trial: Trial) -> Trial:
    """Restrict `trial` to its first input file, so that all contenders are evaluated on the same rows."""
    first_file = min(trial.local_input.iterdir())
    return trial._replace(input=f"{trial.input}/{first_file.name}", local_input=first_file)


def run_action(program: Any, action: str, trial: Trial) -> Any:
    """Run `action` and return the model to evaluate, or None for "save and load"."""
    if action == "fit":
        return program.fit(trial)
    if action == "fit and transform":
        program.write_predictions(model := program.fit(trial), trial)
        return model
    model = _fit_once(program, action, trial)
    if action == "save and load":
        program.save(model, trial.output)()
        return None
    (program.write_recommendations if action == "recommend" else program.write_predictions)(model, trial)
    return model


@cache
def _fit_once(program: Any, action: str, trial: Trial) -> Any:
    return None if action.startswith("fit") else program.fit(trial, subsample=action != "recommend")


def format_title(mlspark_program: SparkProgram, action: str) -> str:
    classes = f"{mlspark_program.data.class_count} classes" if mlspark_program.module == "classification" else ""
    params = (f"{key} {value}" for key, value in mlspark_program.params.items())
    return ", ".join(
        filter(
            None,
            [
                f"{mlspark_program.class_name} {action}",
                mlspark_program.preprocessing,
                str(mlspark_program.data),
                classes,
                *params,
            ],
        )
    )


def create_contender(program: Any, run: Callable[[Trial], Any], **settings: Any) -> Contender:
    conf = {"spark.driver.memory": "8g"} if program.name == "MLlib" else {}
    return Contender(
        program.name,
        run,
        program.evaluate_quality,
        uses_spark=program.uses_spark,
        shares_session=True,
        conf=conf,
        **settings,
    )


def create_case(mlspark_program: SparkProgram, peer: Any, action: str = "fit", timeout: int = DEFAULT_TIMEOUT) -> Case:
    is_peer_slow = action.startswith("fit") and mlspark_program.data.row_count > WARM_UP_ROW_COUNT
    contenders = (
        create_contender(
            mlspark_program,
            partial(run_action, mlspark_program, action),
            prepare=partial(_fit_once, mlspark_program, action),
        ),
        create_contender(
            peer,
            partial(run_action, peer, action),
            prepare=partial(_fit_once, peer, action),
            is_slow=is_peer_slow,
            timeout=timeout,
        ),
    )
    return Case(
        format_title(mlspark_program, action),
        partial(prepare_generated_input, mlspark_program.data),
        contenders,
        partial(prepare_generated_input, mlspark_program.data, True),
    )
