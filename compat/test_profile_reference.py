from compat.profile_reference import PAGE, page


def test_the_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run: python -m compat.profile_reference"
