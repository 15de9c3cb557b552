import statistics

import pytest

from benchmarks.emulator_agreement import compare, size_errors
from cachegate.local.emulator import Rules


@pytest.fixture(scope="module")
def comparisons(shared):
    return list(compare(shared, Rules()))


def test_every_call_that_bedrock_accepted_is_accepted(comparisons):
    assert len(comparisons) == 474
    assert [each.recording["group"] for each in comparisons if each.emulated is None] == []


def test_reads_and_writes_agree_but_for_the_documented_calls(comparisons):
    disagreements = {
        (each.recording["group"].rpartition("/")[2], each.recording["seq"])
        for each in comparisons
        if not each.agrees and not each.warmed_earlier
    }
    assert disagreements == {
        # Filler that Bedrock counted as 1,028 tokens is estimated below the minimum of 1,024.
        ("bedrock_converse_prompt_caching.yaml", 0),
        ("bedrock_converse_prompt_caching.yaml", 1),
        # Bedrock read across a text document that, by users' reports, should have moved.
        ("test_bedrock_cache_messages_with_document_as_last_content.yaml", 1),
    }


def test_overheads_bring_the_estimate_closer(shared, comparisons):
    fitted, bare = size_errors(comparisons), size_errors(list(compare(shared, Rules(overheads=False))))
    for family in ("claude", "nova"):
        assert statistics.median(fitted[family]) < statistics.median(bare[family]) / 2
