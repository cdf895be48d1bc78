"""A directory per class and a file per document: the columns `id`, `label` and `text`.

The label is the name of the file's directory, and the id its path relative to the parent of the class directories.
"""

import posixpath
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StringType, StructField, StructType

from mlspark.engine import frames
from mlspark.engine.parquet.splits import decode_uri_path
from mlspark.engine.progress import report_warning
from mlspark.engine.spark.file_listing import list_input_files
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.sources.corpus_tasks import COLUMNS, CorpusConfig, read_documents
from mlspark.sources.listing import record_input_files
from mlspark.sources.source import Source
from mlspark.storage.charsets import resolve_encoding

_WINDOWS_METADATA_FILES = ("thumbs.db", "desktop.ini")


def read_frame(spark: SparkSession, source: Source, first_file: HadoopPath) -> DataFrame:
    resolve_encoding(b"", source.encoding)  # validates the name on the driver
    files = spark.read.format("binaryFile").option("recursiveFileLookup", "true").load(source.paths)
    uris = list_input_files(files)
    record_input_files(source.paths, files, uris)
    config = _make_config(list(map(decode_uri_path, uris)), source.encoding)
    contents = files.select(files["_metadata.file_path"].alias("uri"), "content")
    # Spark skips empty files, and they are documents too.
    if files.count() < len(uris):
        non_empty = {decode_uri_path(row.uri) for row in contents.select("uri").collect()}
        empty = [uri for uri in uris if decode_uri_path(uri) not in non_empty]
        contents = contents.union(spark.createDataFrame(pa.table({"uri": empty, "content": [b""] * len(empty)})))
    schema = StructType([StructField(name, StringType()) for name in COLUMNS])
    return frames.to_frame(frames.scan_columns(contents, contents.columns).map(partial(read_documents, config)), schema)


def _make_config(paths: list[str], encoding: str | None) -> CorpusConfig:
    ignored = {path for path in paths if posixpath.basename(path).lower() in _WINDOWS_METADATA_FILES}
    directories = {posixpath.dirname(path) for path in paths if path not in ignored}
    root = posixpath.commonpath(directories)
    if len(directories) == 1:
        return CorpusConfig(posixpath.dirname(root), frozenset(ignored), encoding)
    if unlabelled := sorted(path for path in paths if posixpath.dirname(path) == root and path not in ignored):
        names = ", ".join(map(posixpath.basename, unlabelled[:3])) + (", ..." if len(unlabelled) > 3 else "")
        report_warning(
            "Skipped, as they are in no class directory: %s of the files in %s (%s).", len(unlabelled), root, names
        )
    return CorpusConfig(root, frozenset([*ignored, *unlabelled]), encoding)
