from stethos.reports.blocks import Table, percent


def test_a_share_is_all_or_nothing_only_when_it_is():
    shares = 0, 0.0004, 0.042, 0.5, 0.836, 0.95, 0.996, 0.99999, 1
    expected = "0% 0.04% 4.2% 50% 84% 95% 99.6% 99.9% 100%"
    assert " ".join(map(percent, shares)) == expected


def test_a_table_is_too_wide_for_a_phone_whichever_column_has_the_words():
    numbers = {name: [0.5] for name in "abcd"}
    assert not Table("", numbers | {"": ["best"]}).is_wide()
    assert Table("", numbers | {"Question": ["What is the capital of Peru?"]}).is_wide()
    assert Table("", {"Baseline": ["length"]} | numbers).is_wide()
    assert Table("", numbers | {"e": [1], "f": [2]}).is_wide()
    assert Table("", {"Row": [1], "Text": ["A long passage. " * 10]}).is_wide()
