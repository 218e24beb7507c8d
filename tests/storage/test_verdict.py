"""The decision table for a download whose checksum may not match."""

import itertools

from mslaunch.storage.objects.verdict import Evidence, Verdict, judge

YES, NO, UNKNOWN, EITHER, ANY = [True], [False], [None], [True, False], [True, False, None]
TABLE = [
    # matches, comparable, protected, read_twice, etags_are_md5s
    (YES, EITHER, EITHER, EITHER, ANY, Verdict.VERIFIED),
    (NO, NO, YES, EITHER, ANY, Verdict.UNVERIFIED),
    (NO, NO, NO, NO, ANY, Verdict.READ_AGAIN),
    (NO, NO, NO, YES, ANY, Verdict.UNVERIFIED),
    (NO, YES, EITHER, NO, ANY, Verdict.READ_AGAIN),
    (NO, YES, EITHER, YES, UNKNOWN, Verdict.CHECK_OTHER_OBJECTS),
    (NO, YES, EITHER, YES, YES, Verdict.CORRUPT),
    (NO, YES, EITHER, YES, NO, Verdict.UNVERIFIED),
]


def test_the_table_gives_the_verdict_on_all_possible_evidence():
    expected = {Evidence(*facts): row[-1] for row in TABLE for facts in itertools.product(*row[:-1])}
    assert len(expected) == 2**4 * 3
    assert {evidence: judge(evidence) for evidence in expected} == expected
