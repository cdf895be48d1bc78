"""Segmentation and TF-IDF on corpus shapes that the `text` suite omits. All contenders use `DataFrame.write`."""

from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.cases import Case, Contender, prepare_input
from benchmarks.suites import text

_create_contender = partial(Contender, shares_session=True)
_PEER_SETTINGS = {
    "is_slow": True,
    "timeout": 60,
    "conf": {"spark.sql.files.minPartitionNum": "8", "spark.driver.memory": "8g"},
}
_prepare_warm_up_corpus = text.prepare_repeated_corpus(20_000, max_length=50)


def _create_tfidf_case(name, prepare_data):
    contenders = (
        _create_contender("mlspark", text.write_mlspark_vectors_with_spark, text.evaluate_vectors),
        _create_contender("jieba and MLlib", text.write_mllib_vectors, text.evaluate_vectors, **_PEER_SETTINGS),
    )
    return Case(f"TfidfVectorizer fit and transform, {name}", prepare_data, contenders, _prepare_warm_up_corpus)


def _create_segmentation_case(name, prepare_data):
    contenders = (
        _create_contender("mlspark", text.write_mlspark_tokens_with_spark, text.evaluate_tokens),
        _create_contender("jieba and MLlib", text.write_jieba_tokens, text.evaluate_tokens, **_PEER_SETTINGS),
    )
    return Case(f"Segmenter transform, {name}", prepare_data, contenders, _prepare_warm_up_corpus)


def _prepare_tokenized_corpus(character_count):
    def write(directory):
        for path in text.prepare_repeated_corpus(character_count)().iterdir():
            table = pq.read_table(path)
            tokens = pa.array(map(text.get_jieba_tokenizer().lcut, table["text"].to_pylist()), pa.list_(pa.string()))
            pq.write_table(pa.table({"id": table["id"], "text": tokens}), directory / path.name)

    return partial(prepare_input, f"tokens-{character_count}", write)


def _vectorize_tokens_with_mllib(trial):
    text.vectorize_with_mllib(trial.spark.read.parquet(trial.input).withColumnRenamed("text", "tokens"), trial)


_HEADLINES = "headlines, 5M characters", text.prepare_repeated_corpus(5_000_000, max_length=50)
_ARTICLES = (
    "articles of over 10,000 characters, 10M in all",
    text.prepare_repeated_corpus(10_000_000, min_length=10_000),
)

CASES = [
    _create_tfidf_case("1,000 headlines", _prepare_warm_up_corpus),
    _create_tfidf_case(*_HEADLINES),
    _create_tfidf_case(*_ARTICLES),
    _create_tfidf_case("5M characters, 1 file", text.prepare_repeated_corpus(5_000_000, file_count=1)),
    _create_tfidf_case("5M characters, 2,000 files", text.prepare_repeated_corpus(5_000_000, file_count=2000)),
    Case(
        "TfidfVectorizer fit and transform, 10M characters already in tokens",
        _prepare_tokenized_corpus(10_000_000),
        (
            _create_contender("mlspark", text.write_mlspark_vectors_with_spark, text.evaluate_vectors),
            _create_contender("jieba and MLlib", _vectorize_tokens_with_mllib, text.evaluate_vectors, **_PEER_SETTINGS),
        ),
        _prepare_tokenized_corpus(200_000),
    ),
    _create_segmentation_case(*_HEADLINES),
    _create_segmentation_case(*_ARTICLES),
]
