"""Driver side of every text format: a sample of each file, then one verified pass over all their bytes.

Spark only splits files into lines. Tasks decode and parse them (`text_tasks`) and report counts for each file, which
are checked here before any row is used.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from mlspark.engine import frames
from mlspark.engine.blocks import Blocks, add_values
from mlspark.engine.progress import report_warning
from mlspark.engine.redaction import redact_secrets
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.errors import InputError
from mlspark.sources.lines import text_tasks
from mlspark.sources.lines.text_tasks import (
    LINE,
    MAX_LINE_BYTES,
    SCAN_COLUMNS,
    FileStats,
    ParsedBlock,
    SplitParser,
    TextEncoding,
)
from mlspark.sources.listing import InputListing, union_frames
from mlspark.sources.setting_overrides import override_settings
from mlspark.sources.source import Source
from mlspark.storage.charsets import BYTE_ORDER_MARK, are_errors_isolated, resolve_encoding

SAMPLE_BYTES = 1 << 17
COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|bz2|zst|zstd|lz4|lzo|snappy|deflate)$")

_MAX_SAMPLE_BYTES = 8 << 20
# The JVM trace of an exception that a decompressor raised itself, rather than the file system below it.
_DECOMPRESSION_ERROR = re.compile(
    r"(?:Exception|Error): ([^\n]*)\n\tat (?:java\.base/)?"
    r"(?:org\.apache\.hadoop\.io\.compress|java\.util\.zip|com\.github\.luben\.zstd)\."
)
_FAILED_FILE = re.compile(r"error while reading file (\S+?)\.?\s")
# Spark's text source has no option that keeps files unsplit, but it plans splits from these settings.
_UNSPLIT_SETTINGS = dict.fromkeys(
    ("spark.sql.files.maxPartitionBytes", "spark.sql.files.openCostInBytes"), str(1 << 40)
)
_MAX_LINE_LENGTH_SETTING = "mapreduce.input.linerecordreader.line.maxlength"
_FILE_PATH = "_mlspark_file_path"


class TextSample(NamedTuple):
    encoding: TextEncoding
    # The first complete lines, or the start of a first line longer than `_MAX_SAMPLE_BYTES`.
    text: str
    is_truncated: bool


class FileGroup[D](NamedTuple):
    """Files with the same encoding and dialect."""

    encoding: TextEncoding
    dialect: D
    is_compressed: bool
    uris: list[str]


class TextScan[S](NamedTuple):
    # Cached.
    blocks: Blocks[ParsedBlock]
    # By file key.
    files: dict[int, FileStats[S]]
    partition_fields: list[StructField]
    find_file_name: Callable[[int], str]

    def to_frame(self, fields: list[StructField]) -> DataFrame:
        """Return the parser's rows, which have the columns `fields`, and the partition columns."""
        return frames.to_frame(self.blocks.map(text_tasks.get_rows), StructType(fields + self.partition_fields))


def group_files[D: Hashable](
    listing: InputListing, source: Source, detect_dialect: Callable[[str, str], D | None], min_line_count: int = 1
) -> list[FileGroup[D]]:
    """Group the files by `detect_dialect(sample text, file name)`, which returns None for a blank sample."""

    def classify(file: HadoopPath) -> tuple[TextEncoding, D, bool] | None:
        sample = read_sample(file, source.encoding, min_line_count)
        dialect = detect_dialect(sample.text, file.display_path) if sample.text else None
        if dialect is None and sample.is_truncated:
            raise InputError(
                f"{file.display_path} starts with {len(sample.text):,} characters of blank rows: remove them."
            )
        return None if dialect is None else (sample.encoding, dialect, bool(COMPRESSION_SUFFIX.search(file.name)))

    if not (groups := listing.group_uris(classify)):
        raise InputError(f"{_format_uri(listing.uris[0])} holds only blank lines.")
    return [FileGroup(*key, uris) for key, uris in groups.items()]


def read_sample(file: HadoopPath, explicit_encoding: str | None, min_line_count: int = 1) -> TextSample:
    size = SAMPLE_BYTES
    head = read_head(file, size)
    while len(head) == size < _MAX_SAMPLE_BYTES and max(head.count(b"\n"), head.count(b"\r")) < min_line_count:
        size *= 8
        head = read_head(file, size)
    is_truncated = len(head) == size
    if is_truncated and (end := max(head.rfind(b"\n"), head.rfind(b"\r"))) >= 0 and b"\0" not in head:
        # Detection must not receive a partial character.
        head = head[: end + 1]
    codec = resolve_encoding(head, explicit_encoding, file.display_path)
    text = head.decode(codec, "replace").removeprefix(BYTE_ORDER_MARK)
    if is_truncated:
        text = text[: max(text.rfind("\n"), text.rfind("\r")) + 1] or text
    return TextSample(TextEncoding(codec, "\r" if "\r" in text and "\n" not in text else "\n"), text, is_truncated)


def read_head(file: HadoopPath, size: int) -> bytes:
    with _refuse_corrupt_compression(file.display_path):
        return file.read_head(size)


def scan_files[S](
    listing: InputListing,
    source: Source,
    groups: list[FileGroup],
    parse: SplitParser[S],
    column_names: Sequence[str],
    merge_stats: Callable[[S, S], S] = add_values,
    is_splittable: bool = True,
) -> TextScan[S]:
    """Parse and cache all files, or raise `InputError` if one is corrupt, does not decode or has too long a line.

    A partition column is dropped if its name is in `column_names`. Unless `is_splittable`, one task reads each file.
    """
    existing_names = set(map(str.lower, column_names))
    partition_fields = [field for field in listing.partitions if field.name.lower() not in existing_names]
    lines = union_frames([_load_lines(listing, index, group) for index, group in enumerate(groups)])
    parse_splits = partial(text_tasks.parse_splits, parse, [group.encoding for group in groups])
    settings = {} if is_splittable else _UNSPLIT_SETTINGS
    with _refuse_corrupt_compression(source.paths[0]), override_settings(listing.spark, settings):
        batches = frames.scan_columns(lines, [*SCAN_COLUMNS, *(field.name for field in partition_fields)])
        blocks = batches.map_partitions(parse_splits).cache()
        files = blocks.map(text_tasks.get_file_stats).reduce(partial(text_tasks.merge_file_stats, merge_stats))
    scan = TextScan(blocks, files or {}, partition_fields, partial(_find_file_name, lines))
    for file_key, stats in scan.files.items():
        if not is_splittable and stats.scan_stats.later_split_count:
            raise RuntimeError(f"Spark split {scan.find_file_name(file_key)}, which one task must read.")
    _check_byte_counts(scan, source, groups)
    _check_decoding(scan, source, groups)
    return scan


def _load_lines(listing: InputListing, group_index: int, group: FileGroup) -> DataFrame:
    # Latin-1 passes the terminator's bytes to Spark unchanged, whatever the codec.
    terminator = group.encoding.line_terminator.encode(group.encoding.codec).decode("latin-1")
    frame = listing.load_files(
        group.uris,
        "text",
        [StructField(LINE, StringType())],
        encoding="ISO-8859-1",
        lineSep=terminator,
        ignoreCorruptFiles=False,
        ignoreMissingFiles=False,
        # Hadoop skips a longer line without buffering it. Only an uncompressed file's size reveals the missing bytes.
        **({} if group.is_compressed else {_MAX_LINE_LENGTH_SETTING: MAX_LINE_BYTES + len(terminator) + 1}),
    )
    metadata, line = frame.metadataColumn("_metadata"), F.col(LINE).cast("binary")
    columns = [
        F.when(F.octet_length(line) <= MAX_LINE_BYTES, line),
        F.xxhash64(metadata["file_path"]),
        metadata["file_size"],
        metadata["file_block_start"],
        metadata["file_block_start"] + metadata["file_block_length"],
        F.lit(group_index),
    ]
    return frame.select(
        *(column.alias(name) for column, name in zip(columns, SCAN_COLUMNS, strict=True)),
        metadata["file_path"].alias(_FILE_PATH),
        *(frames.get_column(field.name) for field in listing.partitions),
    )


def _find_file_name(lines: DataFrame, file_key: int) -> str:
    (row,) = lines.where(F.col(text_tasks.FILE_KEY) == file_key).select(_FILE_PATH).take(1)
    return _format_uri(row[0])


def _format_uri(uri: str) -> str:
    return redact_secrets(re.sub(r"^file:/+", "/", unquote(uri)))


def _check_byte_counts(scan: TextScan, source: Source, groups: list[FileGroup]) -> None:
    """The tasks must have received every byte of every file, except a byte-order mark, which Hadoop strips."""
    message = f"A line of {{}} is over {MAX_LINE_BYTES >> 20} MB long, which is the limit."
    for file_key, (group_index, stats, _) in scan.files.items():
        is_complete = groups[group_index].is_compressed or 0 < stats.file_size <= stats.byte_count + len(BOM_UTF8)
        if stats.oversized_line_count or not is_complete:
            raise InputError(message.format(scan.find_file_name(file_key)))
    if len(scan.files) < len({uri for group in groups for uri in group.uris}):
        raise InputError(message.format(_format_uri(source.paths[0])))


def _check_decoding(scan: TextScan, source: Source, groups: list[FileGroup]) -> None:
    """Each encoding was detected on a sample, which the rest of the file may contradict."""
    for file_key, (group_index, stats, _) in scan.files.items():
        if stats.utf8_sequence_count and not source.encoding:
            raise InputError(
                f"{scan.find_file_name(file_key)} mixes UTF-8 and Windows-1252: save it in one, or add --encoding."
            )
        # Text jobs keep a document with a few corrupt bytes, and count it. An id or an item must be exact.
        is_tolerated = source.encoding or (
            source.text_format == "text" and are_errors_isolated(stats.decode_error_count, stats.non_ascii_count)
        )
        if stats.decode_error_count and not is_tolerated:
            raise InputError(
                f"{scan.find_file_name(file_key)} starts as {groups[group_index].encoding.codec}, but "
                f"{stats.decode_error_count:,} of its characters are invalid in that encoding: name the encoding with "
                "--encoding, such as gb18030. With it, undecodable bytes are kept as \ufffd."
            )
    if error_count := sum(file.scan_stats.decode_error_count for file in scan.files.values()):
        report_warning("%s undecodable characters were kept as \ufffd.", f"{error_count:,}")


@contextmanager
def _refuse_corrupt_compression(default_name: str) -> Iterator[None]:
    """A retry cannot repair a corrupt archive, unlike a failure of the file system, which propagates."""
    try:
        yield
    except Exception as error:
        trace = str(error)
        if not (cause := _DECOMPRESSION_ERROR.search(trace)):
            raise
        name = _format_uri(match[1] if (match := _FAILED_FILE.search(trace)) else default_name)
        raise InputError(f"{name} is truncated or corrupt, and cannot be decompressed: {cause[1]}.") from None
