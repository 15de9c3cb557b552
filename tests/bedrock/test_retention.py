import pytest

from cachegate.bedrock.retention import allows


@pytest.mark.parametrize(
    ("first", "other", "setting", "if_retained", "if_not"),
    [
        ("default", "default", None, True, True),
        ("aws_review", "none", None, True, True),
        ("none", "default", None, False, False),
        ("default", "aws_review", None, False, False),
        ("none", "aws_review", "aws_review", True, True),
        ("none", "provider_data_share", "aws_review", False, False),
        ("aws_review", "aws_review", "none", True, True),
        ("aws_review", "a_new_mode", None, False, False),
        (None, "none", None, True, True),
        (None, "default", None, False, True),
        (None, "aws_review", None, False, False),
        ("default", None, None, False, True),
        ("none", None, None, False, False),
        (None, None, "provider_data_share", True, True),
    ],
)
def test_text_never_goes_where_more_may_be_retained_than_is_allowed(first, other, setting, if_retained, if_not):
    assert [allows(first, other, setting, model_is_retained=each) for each in (True, False)] == [if_retained, if_not]
