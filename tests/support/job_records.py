"""Job records written by hand, for sizes and lengths of job that no test can run."""

from mslaunch import launcher
from mslaunch.launcher.records.documents import Launch, MeasuredHeartbeat, Outcome, Submission
from mslaunch.launcher.records.record import Record

START = 1_800_000_000
DECODE = {"name": "Decode, Resize (fused)", "kind": "decode", "workers": 8}


def write_record(folder, *, nodes=1, procs=1, waiting=lambda rank: 0.0, stage=DECODE, ending=None, spec=(), **changes):
    """An attempt that queued for 5 s, with `staging`, `running` and `uploading` seconds. Ranks wait their share.

    `waiting` gives None for a rank that used no pipeline. `ending` has the outcome's fields; `figures` a rank's.
    """
    record = Record(str(folder / "jobs/made-0a1b2c3d"))
    job = {"name": "made", "command": "true", "nodes": nodes, "procs_per_node": procs, **dict(spec)}
    record.put_submission(Submission(id="made-0a1b2c3d", time=START, spec=job, code_digest=""))
    attempt = record.attempt(1)
    attempt.put_launch(Launch(host="elsewhere", retries_left=0, time=START))
    staging, running = changes.get("staging", 10), changes.get("running", 3600)
    began = START + 5 + staging
    ended = began + running + changes.get("uploading", 2)
    for node in range(nodes):
        shares = {rank: waiting(rank) for rank in range(node * procs, (node + 1) * procs)}
        used = {rank: share for rank, share in shares.items() if share is not None}
        work = {**stage, "seconds": 0.9 * running * stage["workers"], "rows": 100 * running}
        loop = {"first_row": began, "iterating": running, "rows": 100 * running, "limit": work}
        figures = {rank: {"seconds": running, **changes.get("figures", {})} for rank in shares}
        figures |= {rank: {**figures[rank], **loop, "waited": share * running} for rank, share in used.items()}
        phases = {"staging": START + 5, "waiting": began - staging * (node % 5) / 50, "running": began}
        moments = [running * step / 100 for step in range(101)] if used else []
        attempt.put_heartbeat(
            MeasuredHeartbeat(
                node=node,
                host=f"worker-{node}",
                folder="/work",
                phase="done",
                phases={**phases, "uploading": began + running, "done": ended},
                ranks=dict.fromkeys(shares, 0),
                warnings=[],
                time=ended,
                figures=figures,
                stages=[{**work, "seconds": work["seconds"] * procs, "rows": work["rows"] * procs}] if used else [],
                history=[(began + at, round(100 * at * len(used)), at * sum(used.values())) for at in moments],
            )
        )
    attempt.put_outcome(Outcome(time=ended, **(ending or {})))
    return launcher.get_job(record.url)
