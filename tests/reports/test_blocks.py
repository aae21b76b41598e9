from stethos.reports.blocks import percent


def test_a_share_is_all_or_nothing_only_when_it_is():
    shares = 0, 0.0004, 0.042, 0.5, 0.836, 0.95, 0.996, 0.99999, 1
    expected = "0% 0.04% 4.2% 50% 84% 95% 99.6% 99.9% 100%"
    assert " ".join(map(percent, shares)) == expected
