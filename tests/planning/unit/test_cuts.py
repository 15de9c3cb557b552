"""Where a text is cut. Lines here have 100 bytes, so that offsets can be read off."""

from hashlib import blake2b

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachegate.planning.cuts import (
    LongText,
    TextSketch,
    UsualTail,
    before_any_question,
    fixed_cuts,
    guessed_cut,
    is_worth_a_cut,
    learned_cuts,
    pieces,
    with_cut,
)


def lines(count, name="a"):
    return "".join(f"{name}{number}".ljust(99, ".") + "\n" for number in range(count))


def long_text(text, key=b"team"):
    return LongText(text, blake2b(key, digest_size=16))


def cut_at(*cuts):
    return TextSketch(0, 100_000, [], b"", list(cuts))


@pytest.mark.parametrize(
    ("earlier", "later", "shared"),
    [
        (lines(30) + "Why?", lines(30) + "When?", 3000),
        (lines(20) + lines(10, "b"), lines(20) + lines(10, "c"), 2000),
        (lines(30), lines(40), 3000),
        (lines(40), lines(30), 3000),
        (lines(30) + "Why", lines(30) + "Why", 3003),
        (lines(30) + "Why", lines(30) + "Why not", 3000),
        (lines(30), "b" + lines(30), 0),
        (lines(30), "b" + lines(30)[1:], 0),
        ("x" * 3000 + "Why?", "x" * 3000 + "When?", 0),  # No line end, so nowhere to cut.
        ("あ\r\n" * 500 + "何", "あ\r\n" * 500 + "誰", 2500),
    ],
    ids=range(10),
)
def test_texts_share_up_to_the_last_common_line_end(earlier, later, shared):
    assert long_text(later).shared_bytes(long_text(earlier).sketch(0)) == shared


def test_a_sketch_of_a_megabyte_is_small_and_finds_the_difference_within_a_hundredth():
    sketch = long_text(lines(10_000)).sketch(0)
    assert len(sketch.ends) < 700
    assert 495_000 <= long_text(lines(5000) + lines(9, "b")).shared_bytes(sketch) <= 500_000
    assert long_text(lines(9999) + "b").shared_bytes(sketch) == 999_900


def test_a_sketch_means_nothing_without_the_teams_key():
    assert long_text(lines(30), b"other").shared_bytes(long_text(lines(30)).sketch(0)) == 0


@pytest.mark.parametrize(
    ("tail", "offset", "count"), [("Why?", 5000, 1), ("", 5000, 0), ("", 1900, 31), ("", 1800, None)]
)
def test_a_sketch_counts_its_last_lines(tail, offset, count):
    assert long_text(lines(50) + tail).sketch(0).lines_after(offset) == count


@pytest.mark.parametrize(
    ("start", "end", "worth"), [(0, 199, False), (0, 200, True), (50_000, 50_499, False), (50_000, 50_500, True)]
)
def test_a_piece_needs_200_bytes_and_a_hundredth_of_what_precedes_it(start, end, worth):
    assert is_worth_a_cut(start, end) is worth


@pytest.mark.parametrize(
    ("known", "shared", "earliest", "cuts"),
    [
        ((), 5000, 0, [5000]),
        ((), 5000, 5000, [5000]),
        ((), 5000, 5001, []),
        ((3000, 5000, 7000), 5000, 0, [3000, 5000]),
        ((3000, 7000), 5000, 0, [3000, 5000]),
        ((3000,), 3100, 0, [3000]),
    ],
)
def test_earlier_cuts_are_kept_and_one_is_added_where_the_texts_differ(known, shared, earliest, cuts):
    assert learned_cuts(cut_at(*known), shared, earliest) == cuts


@pytest.mark.parametrize(
    ("known", "cut", "cuts"),
    [
        ((), 900, [900]),
        ((8000,), 8300, [8000, 8300]),
        ((8000,), 2000, [2000, 8000]),
        ((8000,), 1900, [8000]),
        ((3000, 8000), 4900, [3000, 8000]),
    ],
)
def test_a_cut_goes_ahead_of_others_only_if_it_wins_a_quarter_of_them(known, cut, cuts):
    assert with_cut(cut_at(*known), cut) == cuts


BLANK = long_text("\n").line_before(1)


@pytest.mark.parametrize(
    ("tail", "usual", "known", "earliest", "cut"),
    [
        ("Why?", UsualTail(1), [], 0, 3000),
        ("Why?\n", UsualTail(1), [], 3000, 3000),
        ("Why?", UsualTail(3), [], 0, 2800),
        ("Why?", UsualTail(0), [], 0, None),
        ("Why?", UsualTail(31), [], 0, None),
        ("Why?", UsualTail(1), [], 3001, None),
        ("Why?", UsualTail(1), [2900], 0, None),
        ("Why?", UsualTail(1, wrong_guesses=7), [], 0, 3000),
        ("Why?", UsualTail(1, wrong_guesses=8), [], 0, None),
        # The line that the tail usually follows counts for more than its usual length.
        ("\nWhy?\nAnd when?", UsualTail(1, BLANK), [], 0, 3001),
        ("Why?", UsualTail(1, BLANK), [], 0, 3000),
        ("\n" + lines(5) + "Why?", UsualTail(1, BLANK), [3001], 0, 3501),
    ],
    ids=range(12),
)
def test_a_new_text_is_cut_where_its_workloads_texts_usually_differ(tail, usual, known, earliest, cut):
    assert guessed_cut(long_text(lines(30) + tail), known, usual, earliest) == cut


@pytest.mark.parametrize(
    ("text", "cuts"),
    [
        # The first line end from 1,024 bytes on is at 1,100.
        (lines(30) + "Why?", [1100, 2200, 3000]),
        (lines(30) + "Why?\n\n", [1100, 2200, 3000]),
        (lines(30) + "\nWhy?\nWhen?", [1100, 2200, 3001, 3006]),
        (lines(30) + "\r\nWhy?\nWhen?", [1100, 2200, 3002, 3007]),
        (lines(3) + "\n" + lines(12), [1101, 1401]),  # A long last paragraph is no question.
        ("x" * 5000, []),
    ],
    ids=range(6),
)
def test_fixed_cuts(text, cuts):
    assert fixed_cuts(text.encode()) == cuts


@pytest.mark.parametrize(
    ("text", "end"),
    [
        # Less 512 bytes, sizes from 4,608 to 5,631 round down to 4,096.
        (lines(46) + "x" * 7, 3000),
        (lines(46) + "x" * 8, 4000),
        (lines(46) + lines(10, "b") + "x" * 31, 4000),
        (lines(56) + "x" * 32, 5100),
        ("\n" + "x" * 1535, 1),
        (lines(15), 0),
        (lines(4), 0),
        ("x" * 5000, 0),
    ],
    ids=range(8),
)
def test_questions_of_different_lengths_agree_on_a_line_end_before_them(text, end):
    assert before_any_question(text.encode()) == end


def test_fixed_cuts_thin_out_and_do_not_depend_on_what_follows():
    short, long = fixed_cuts(lines(5000).encode()), fixed_cuts(lines(10_000).encode())
    assert len(long) < 150
    assert short[:-1] == long[: len(short) - 1]


@pytest.mark.parametrize(
    ("text", "cuts", "expected"),
    [
        ("a\nb\nc", [2, 4], ["a\n", "b\n", "c"]),
        ("a\n \nc", [2, 4], ["a\n", " \nc"]),
        ("\n\na", [1, 2], ["\n\na"]),
        ("a\n\u3000\n", [2], ["a\n\u3000\n"]),
        ("ab\nc", [1, 3, 3, 9], ["ab\n", "c"]),
    ],
)
def test_no_piece_is_blank_or_ends_inside_a_line(text, cuts, expected):
    assert pieces(text.encode(), cuts) == expected


TEXTS = st.lists(st.sampled_from(["\n", "\r\n", " ", "\u3000", "é", "漢字" * 90, "ภาษา" * 60, "word " * 70, "🙂"])).map(
    "".join
)


@given(TEXTS, TEXTS, TEXTS)
def test_any_text_joins_back(common, earlier_tail, tail):
    text, earlier = long_text("a" + common + tail), long_text("a" + common + earlier_tail).sketch(0)
    for cuts in (fixed_cuts(text.data), learned_cuts(earlier, text.shared_bytes(earlier), 0)):
        parts = pieces(text.data, cuts)
        assert "".join(parts).encode() == text.data
        assert all(part.strip() for part in parts)
        assert all(part.endswith("\n") for part in parts[:-1])


def test_a_sketch_keeps_its_time_size_and_cuts():
    sketch = long_text(lines(30)).sketch(7, [500], guessed=True)
    assert (sketch.time, sketch.size, sketch.cuts, sketch.guessed) == (7, 3000, [500], True)
    assert not long_text(lines(30)).sketch(7).guessed


@pytest.mark.parametrize(
    ("shared", "end"),
    [
        (0, 200),
        (3000, 3200),
        # A sketch's next sample may be 1/128 further on, at 50,390, so the branch runs to the line end after that.
        (50_000, 50_400),
    ],
)
def test_texts_are_in_one_branch_if_they_go_on_alike_past_what_was_shared(shared, end):
    text = lines(600)

    def branch(changed_at):
        return long_text(text[:changed_at] + "!" + text[changed_at + 1 :]).branch(shared)

    assert branch(end) == long_text(text).branch(shared)
    assert long_text(text).branch(shared) not in (branch(0), branch(end - 2))


def test_the_last_of_several_paragraphs_gets_the_fixed_cut():
    assert fixed_cuts(f"{lines(1)}\n{lines(1)}\nWhy?\nWhen?".encode()) == [202, 207]


def test_a_tail_may_be_all_but_the_first_line():
    assert guessed_cut(long_text("x" * 2999 + "\nWhy?"), [], UsualTail(1), 0) == 3000


def test_a_fixed_piece_is_a_thirty_second_of_what_precedes_it():
    cuts = fixed_cuts(lines(2000).encode())
    assert cuts[-2] - cuts[-3] == pytest.approx(cuts[-3] / 32, abs=100)
