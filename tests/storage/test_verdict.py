"""The decision table for a download whose checksum may not match."""

import itertools

from mslaunch.storage.objects.verdict import DownloadFacts, DownloadVerdict, judge

YES, NO, UNKNOWN, EITHER, ANY = [True], [False], [None], [True, False], [True, False, None]
TABLE = [
    # matches, comparable, protected, read_twice, etags_are_md5s
    (YES, EITHER, EITHER, EITHER, ANY, DownloadVerdict.VERIFIED),
    (NO, NO, YES, EITHER, ANY, DownloadVerdict.UNVERIFIED),
    (NO, NO, NO, NO, ANY, DownloadVerdict.READ_AGAIN),
    (NO, NO, NO, YES, ANY, DownloadVerdict.UNVERIFIED),
    (NO, YES, EITHER, NO, ANY, DownloadVerdict.READ_AGAIN),
    (NO, YES, EITHER, YES, UNKNOWN, DownloadVerdict.CHECK_OTHER_OBJECTS),
    (NO, YES, EITHER, YES, YES, DownloadVerdict.CORRUPT),
    (NO, YES, EITHER, YES, NO, DownloadVerdict.UNVERIFIED),
]


def test_the_table_gives_the_verdict_on_all_possible_evidence():
    expected = {DownloadFacts(*facts): row[-1] for row in TABLE for facts in itertools.product(*row[:-1])}
    assert len(expected) == 2**4 * 3
    assert {evidence: judge(evidence) for evidence in expected} == expected
