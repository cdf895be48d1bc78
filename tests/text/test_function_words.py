import gzip

import numpy as np
import pyarrow as pa

from mlspark.batch.outputs.top_terms import build_top_term_table
from mlspark.text.function_words import has_function_word


def test_function_words_match_in_any_case_and_inside_ngrams():
    function_terms = ["的", "没有", "基于", "這個", "The", "not", "don't", "经济 的", "of course"]
    content_terms = ["经济", "首都", "美元", "目的", "theory", "贷款 利率", "12345", ""]
    mask = has_function_word(pa.array(function_terms + content_terms))
    assert mask.tolist() == [True] * len(function_terms) + [False] * len(content_terms)


def test_function_words_agree_with_treebank_annotations(data):
    with gzip.open(data / "text/ud-gsdsimp/zh_gsdsimp-ud-test.conllu.gz", "rt", encoding="utf-8") as lines:
        tokens = [line.split("\t") for line in lines if line[0].isdigit()]
    mask, tags = has_function_word(pa.array([token[1] for token in tokens])), [token[3] for token in tokens]
    assert mask[np.isin(tags, ["ADP", "AUX", "CCONJ", "SCONJ", "DET", "PRON"])].mean() > 0.9
    assert mask[np.isin(tags, ["PROPN"])].mean() < 0.02


def test_top_terms_rank_the_remaining_terms():
    weights, terms = np.array([[9.0, 1, 2, 8], [1, 0, 0, 0]]), pa.array(["的", "猫", "狗", "the"])
    table = build_top_term_table("cluster", None, weights, terms, 2, function_words=False)
    assert table.to_pydict() == {"cluster": [0, 0], "term": ["狗", "猫"], "rank": [1, 2], "weight": [2, 1]}
    table = build_top_term_table("cluster", None, weights, terms, 2, function_words=True)
    assert table["term"].to_pylist() == ["的", "the", "的"]
