import pytest

from mlspark.engine import redaction


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3a://KEY:abc/def@bucket/a", "s3a://***@bucket/a"),
        ("abfss://box@account/a?sv=1&sig=abc%3D&sp=r", "abfss://box@account/a?sv=1&sig=***&sp=r"),
        ("https://host/a?X-Amz-Signature=abc is gone", "https://host/a?X-Amz-Signature=*** is gone"),
        ("hdfs://node:8020/tokens/design=1", "hdfs://node:8020/tokens/design=1"),
    ],
)
def test_only_the_secrets_in_a_uri_are_redacted(text, expected):
    assert redaction.redact_secrets(text) == expected


def test_values_of_secret_settings_are_redacted(monkeypatch):
    monkeypatch.setattr(redaction, "_registered_secrets", set())
    redaction.register_secrets(
        [("spark.hadoop.fs.s3a.secret.key", "wJalrXUt"), ("spark.master", "local[2]"), ("a.token", "true")]
    )
    assert redaction.redact_secrets("wJalrXUt local[2] true") == "*** local[2] true"
