"""The decision table for a process that fails behind the back of the job's command."""

import itertools

from mslaunch.launcher.agent.exit_verdict import ExitFacts, ExitVerdict, judge
from mslaunch.launcher.agent.process_roles import Role

YES, NO, EITHER = [True], [False], [True, False]
TRAINING, OTHER = [Role.TRAINING], [Role.OTHER]
TABLE = [
    # role, stopped_on_purpose, shell_got_code, shell_checks_code, is_python_script
    ([Role.HELPER, Role.WORKER], EITHER, EITHER, EITHER, EITHER, ExitVerdict.IGNORE),
    (TRAINING + OTHER, YES, EITHER, EITHER, EITHER, ExitVerdict.IGNORE),
    (TRAINING, NO, NO, EITHER, EITHER, ExitVerdict.STOP_NOW),
    (OTHER, NO, NO, EITHER, EITHER, ExitVerdict.FAIL_AT_END),
    (TRAINING + OTHER, NO, YES, YES, EITHER, ExitVerdict.IGNORE),
    (TRAINING, NO, YES, NO, EITHER, ExitVerdict.FAIL_UNLESS_RERUN),
    (OTHER, NO, YES, NO, YES, ExitVerdict.FAIL_UNLESS_RERUN),
    (OTHER, NO, YES, NO, NO, ExitVerdict.IGNORE),
]


def test_the_table_gives_the_verdict_on_every_failure():
    expected = {ExitFacts(*facts): row[-1] for row in TABLE for facts in itertools.product(*row[:-1])}
    assert len(expected) == len(Role) * 2**4
    assert {facts: judge(facts) for facts in expected} == expected
