"""Synthetic datasets of configurable shape. Each writes itself as Parquet and can be read back as arrays."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.linalg import VectorUDT
from pyspark.sql.types import DoubleType, StructField, StructType
from scipy import sparse

from benchmarks.cases import prepare_input
from mlspark.engine.parquet.writer import write_file
from mlspark.numeric.arrow import build_list_column, build_matrix_column
from mlspark.numeric.vector_columns import build_vector_column
from mlspark.preprocessing.feature_columns import Features

WARM_UP_ROW_COUNT = 2000

_FILE_COUNT = 8
_VECTOR_SCHEMA = StructType(
    [StructField("features", VectorUDT()), StructField("label", DoubleType()), StructField("target", DoubleType())]
).json()


def prepare_generated_input(dataset: Any, warm_up: bool = False) -> Path:
    if warm_up:
        dataset = dataset._replace(row_count=min(WARM_UP_ROW_COUNT, dataset.row_count), file_count=_FILE_COUNT)
    return prepare_input("-".join(["shape", type(dataset).__name__, *map(str, tuple(dataset))]), dataset.write)


def _format_shape(size: str, file_count: int, *notes: str) -> str:
    return ", ".join(
        filter(None, [size, *notes, f"{file_count:,} file{'s' * (file_count > 1)}" * (file_count != _FILE_COUNT)])
    )


def _write_parts(table: pa.Table, order: np.ndarray, file_count: int, directory: Path) -> None:
    for part, row_indices in enumerate(np.array_split(order, file_count)):
        pq.write_table(table.take(row_indices), directory / f"part-{part:05d}.parquet")


class Table(NamedTuple):
    """Labeled rows with one centroid per class and a noisy linear `target`. Sparse if `terms_per_row` is nonzero."""

    row_count: int
    feature_count: int
    class_count: int = 2
    terms_per_row: int = 0
    file_count: int = _FILE_COUNT
    # One of "vectors", "arrays" or "columns".
    feature_format: str = "vectors"

    def __str__(self) -> str:
        feature_format = "" if self.feature_format == "vectors" else self.feature_format
        return _format_shape(
            f"{self.row_count:,} × {self.feature_count:,}",
            self.file_count,
            "sparse" * bool(self.terms_per_row),
            feature_format,
        )

    @property
    def features(self) -> list[str]:
        return (
            [f"x{index}" for index in range(self.feature_count)] if self.feature_format == "columns" else ["features"]
        )

    def write(self, directory: Path) -> None:
        rng = np.random.default_rng(0)
        coefficients, rows_per_file = rng.normal(size=self.feature_count), self.row_count // self.file_count
        centers = (
            rng.normal(size=(self.class_count, 0 if self.terms_per_row else self.feature_count))
            * 2
            / self.feature_count**0.5
        )
        for part in range(self.file_count):
            labels = rng.integers(self.class_count, size=rows_per_file)
            if self.terms_per_row:
                terms = (self.feature_count ** rng.random((rows_per_file, self.terms_per_row))).astype(int) - 1
                terms[:, ::8] = (terms[:, ::8] + 97 * labels[:, None]) % self.feature_count
                row_indices = np.arange(rows_per_file).repeat(self.terms_per_row)
                matrix = sparse.csr_array(
                    (np.ones(terms.size), (row_indices, terms.ravel())), (rows_per_file, self.feature_count)
                )
            else:
                matrix = centers[labels] + rng.normal(size=(rows_per_file, self.feature_count))
            label_columns = {"label": labels * 1.0, "target": matrix @ coefficients + rng.normal(size=rows_per_file)}
            path = str(directory / f"part-{part:05d}.parquet")
            if self.feature_format == "vectors":
                batch = pa.record_batch({"features": build_vector_column(matrix), **label_columns})
                write_file(path, batch.schema, _VECTOR_SCHEMA, [batch])
            else:
                columns = [build_matrix_column(matrix)] if self.feature_format == "arrays" else matrix.T
                pq.write_table(pa.table(dict(zip(self.features, columns, strict=True)) | label_columns), path)

    def read_arrays(self, directory: Path) -> tuple[Any, pa.RecordBatch]:
        (batch,) = pq.read_table(directory).combine_chunks().to_batches()
        return Features(tuple(self.features), self.feature_format != "columns").to_matrix(batch), batch


class Ratings(NamedTuple):
    """Rank-4 ratings, 50 per user. If `skewed`, each user has 3 and one extra item receives a third of all ratings."""

    row_count: int
    skewed: bool = False
    item_count: int = 5000
    file_count: int = _FILE_COUNT
    use_strings: bool = False

    def __str__(self) -> str:
        size = f"{self.row_count:,} ratings" + f" of {self.item_count:,} items" * (self.item_count != 5000)
        return _format_shape(
            size, self.file_count, "a third of one item" * self.skewed, "string ids" * self.use_strings
        )

    def write(self, directory: Path) -> None:
        rng, ratings_per_user = np.random.default_rng(0), 3 if self.skewed else 50
        user = np.arange(self.row_count, dtype=np.int32) // ratings_per_user
        first_item = rng.integers(self.item_count, size=user[-1] + 1)[user]
        item = ((first_item + 97 * np.arange(self.row_count)) % self.item_count).astype(np.int32)
        item[:: ratings_per_user if self.skewed else self.row_count] = self.item_count
        user_factors, item_factors = rng.normal(size=(user[-1] + 1, 4)), rng.normal(size=(self.item_count + 1, 4))
        rating = 3 + (user_factors[user] * item_factors[item]).sum(axis=1) / 2 + rng.normal(0, 0.3, self.row_count)
        ids = {"user": user, "item": item}
        if self.use_strings:
            ids = {name: np.char.add(f"{name}-", values.astype(str)) for name, values in ids.items()}
        _write_parts(pa.table(ids | {"rating": rating}), rng.permutation(self.row_count), self.file_count, directory)

    def read_arrays(self, directory: Path) -> tuple[Any, None]:
        user, item, rating = (column.to_numpy() for column in pq.read_table(directory).columns)
        return sparse.csr_matrix((rating, (user, item))), None


class Baskets(NamedTuple):
    """Baskets of up to `length` items, sampled from a Zipf distribution."""

    row_count: int
    length: int
    file_count: int = _FILE_COUNT
    use_strings: bool = True

    def __str__(self) -> str:
        item_type = "strings" if self.use_strings else "integers"
        return _format_shape(f"{self.row_count:,} baskets of {self.length} {item_type}", self.file_count)

    def write(self, directory: Path) -> None:
        item_names = pa.array([f"商品{number}" if self.use_strings else 10**12 + number for number in range(20_000)])
        sampled_items = (20 * 1000 ** np.random.default_rng(0).random((self.row_count, self.length))).astype(int) - 20
        basket_index, item = np.divmod(
            np.unique(np.arange(self.row_count)[:, None] * len(item_names) + sampled_items), len(item_names)
        )
        items = build_list_column(np.searchsorted(basket_index, np.arange(self.row_count + 1)), item_names.take(item))
        _write_parts(pa.table({"items": items}), np.arange(self.row_count), self.file_count, directory)
