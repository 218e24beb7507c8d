"""Rank tables and device variables, on stand-ins for a machine's cards, hccn.conf and hccn_tool."""

import json

import pytest

from mslaunch import launcher
from mslaunch.errors import MslaunchError
from mslaunch.launcher.backends.docker import card_flags
from mslaunch.launcher.backends.local import LocalBackend
from mslaunch.launcher.base.accelerators import usable_cards
from mslaunch.launcher.checks.job import check_job
from support.servers import wait_until

# A shell takes far less time to start than Python. Each rank stores its variables and its table.
RECORD = 'cd "$MSLAUNCH_OUTPUT"; env > "env$RANK_ID"; cat "$(printenv RANK_TABLE_FILE)" > "table$RANK_ID"; true'
TOOL = """#!/bin/sh
[ "$1 $3 $4" = "-i -ip -g" ] || exit 1
printf 'ipaddr:10.9.0.%s\\nnetmask:255.255.255.0\\n' "$2"
"""
LAUNCH_SCRIPT = """
export RANK_TABLE_FILE=$(realpath $1)
export RANK_SIZE=${RANK_SIZE:-4}
for ((i = 0; i < $COUNT; i++)); do
    export RANK_ID=$i DEVICE_ID=$i
    sh record.sh > /dev/null 2>&1 &
done
wait
"""


def make_machine(root, cards=range(8), network=1, tool=False):
    for name in ("dev/davinci_manager", *(f"dev/davinci{card}" for card in cards)):
        put(root / name, "")
    if tool:
        put(root / "usr/local/Ascend/driver/tools/hccn_tool", TOOL).chmod(0o755)
    elif network:
        lines = (f"address_{card}=10.{network}.0.{card}\r\nnetmask_{card}=255.255.255.0\r\n" for card in range(8))
        put(root / "etc/hccn.conf", "".join(lines))
    return root


def put(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES", "RANK_TABLE_FILE", "DEVICE_ID", "MA_NUM_GPUS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MSLAUNCH_ASCEND_ROOT", str(tmp_path / "machine"))
    return tmp_path / "machine"


def give_nodes(monkeypatch, *variables):
    """Each node's agent gets one variable of its own, as on a machine of its own."""
    render = LocalBackend.render

    def render_apart(self, run):
        commands = enumerate(render(self, run))
        return [["env", variables[node], *command, "--address", f"127.0.0.{node + 1}"] for node, command in commands]

    monkeypatch.setattr(LocalBackend, "render", render_apart)


def record(project, command=RECORD, **keys):
    status, log = project.run(command=command, **keys)
    assert status.state == "succeeded", f"{status.reason}\n{log}"
    return status


def env_of(project, rank):
    return dict(line.split("=", 1) for line in (project.out / f"env{rank}").read_text().splitlines() if "=" in line)


def table_of(project, rank):
    return json.loads((project.out / f"table{rank}").read_text())


def cards_in(table):
    """(server, physical card, address) of each rank in order."""
    rows = [(server["server_id"], card) for server in table["server_list"] for card in server["device"]]
    assert [card["rank_id"] for _, card in rows] == [str(rank) for rank in range(len(rows))]
    assert (table["status"], table["server_count"]) == ("completed", str(len(table["server_list"])))
    return [(server, card["device_id"], card["device_ip"]) for server, card in rows]


def findings(project, **keys):
    return [f"{finding.level}: {finding}" for finding in check_job(project.write(**keys))]


@pytest.mark.slow
def test_the_table_has_physical_cards_and_device_id_counts_the_visible_ones(project, machine, monkeypatch):
    make_machine(machine, cards=[4, 5, 6, 7])
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "1,2,3")
    assert not record(project, procs_per_node=2).warnings
    assert cards_in(table_of(project, 1)) == [("127.0.0.1", "5", "10.1.0.5"), ("127.0.0.1", "6", "10.1.0.6")]
    names = ("DEVICE_ID", "ASCEND_DEVICE_ID", "ASCEND_RT_VISIBLE_DEVICES", "MA_NUM_GPUS")
    assert [env_of(project, 1)[name] for name in names] == ["1", "1", "1,2,3", "3"]
    assert "MS_ROLE" not in env_of(project, 1)


@pytest.mark.slow
@pytest.mark.parametrize("second_has_addresses", [True, False])
def test_two_nodes_get_the_same_table_or_none(project, tmp_path, monkeypatch, second_has_addresses):
    first = make_machine(tmp_path / "a")
    second = make_machine(tmp_path / "b", cards=[2, 3], network=None, tool=second_has_addresses)
    give_nodes(monkeypatch, *(f"MSLAUNCH_ASCEND_ROOT={root}" for root in (first, second)))
    status = record(project, nodes=2, procs_per_node=2)
    if second_has_addresses:
        assert table_of(project, 0) == table_of(project, 3)
        assert cards_in(table_of(project, 0)) == [
            *(("127.0.0.1", card, f"10.1.0.{card}") for card in "01"),
            *(("127.0.0.2", card, f"10.9.0.{card}") for card in "23"),
        ]
    else:
        assert not any("RANK_TABLE_FILE" in env_of(project, rank) for rank in range(4))
        assert "card 2 has no address" in status.warnings[0] and "msrun" in status.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["group_list", "server_list"])
def test_the_platforms_table_is_put_in_the_order_of_the_nodes(project, tmp_path, monkeypatch, layout):
    cards = {node: [{"device_id": card, "device_ip": f"10.{node}.0.{card}"} for card in "01"] for node in (1, 0)}
    pods = [{"pod_name": f"job-worker-{node}", "server_id": f"host{node}", "devices": cards[node]} for node in cards]
    servers = [{"server_id": f"host{node}", "device": cards[node]} for node in cards]
    tables = {
        "group_list": {"group_count": "1", "group_list": [{"instance_list": pods}]},
        "server_list": {"version": "1.2", "super_pod_list": [{"super_pod_id": "0"}], "server_list": servers},
    }
    file = put(tmp_path / "config/jobstart_hccl.json", '{"status": "initializing"}')
    monkeypatch.setenv("RANK_TABLE_FILE", str(file.parent if layout == "group_list" else file))
    give_nodes(monkeypatch, "MA_CURRENT_HOST_IP=host0", "MA_CURRENT_HOST_IP=host1")
    job = project.start(command=RECORD, nodes=2, procs_per_node=2)
    wait_until(lambda: [node.phase for node in job.status().nodes] == ["waiting"] * 2, "the nodes to wait")
    put(tmp_path / "new", json.dumps({"status": "completed", **tables[layout]})).replace(file)
    assert job.wait(60).state == "succeeded"
    table = table_of(project, 3)
    assert cards_in(table) == [(f"host{node}", card, f"10.{node}.0.{card}") for node in "01" for card in "01"]
    assert (table["version"], "super_pod_list" in table) == (("1.0", False), ("1.2", True))[layout == "server_list"]


@pytest.mark.slow
def test_a_launch_script_gets_the_nodes_cards_and_no_rank_of_ours(project, machine):
    make_machine(machine, cards=range(4))
    put(project.code / "record.sh", RECORD)
    put(project.code / "run_distribute_train.sh", LAUNCH_SCRIPT)
    record(project, "COUNT=$MA_NUM_GPUS bash run_distribute_train.sh $RANK_TABLE_FILE")
    assert [card for _, card, _ in cards_in(table_of(project, 3))] == list("0123")
    env = env_of(project, 3)
    assert (env["RANK_SIZE"], env["DEVICE_ID"], env["VC_TASK_INDEX"]) == ("4", "3", "0")
    assert not env.keys() & {"ASCEND_DEVICE_ID", "RANK", "LOCAL_RANK", "WORLD_SIZE", "MS_NODE_ID", "DEVICE_NUM"}


@pytest.mark.slow
def test_mpirun_inherits_no_table_and_only_the_rank_variables_that_the_command_reads(project, machine):
    make_machine(machine)
    put(project.code / "mpirun", '#!/bin/sh\nenv > "$MSLAUNCH_OUTPUT/env0"').chmod(0o755)
    record(project, "./mpirun -n 8 python train.py --nodes=$WORLD_SIZE")
    env = env_of(project, 0)
    assert env["WORLD_SIZE"] == "1"
    assert not env.keys() & {"RANK_TABLE_FILE", "RANK_ID", "RANK_SIZE", "DEVICE_ID", "MS_ROLE", "MS_NODE_ID"}


@pytest.mark.slow
@pytest.mark.parametrize(("visible", "device"), [("0,1,2,3", "3"), ("3", "0")])
def test_the_platforms_variables_are_kept(project, monkeypatch, visible, device):
    kept = {"MA_NUM_GPUS": "8", "VC_WORKER_HOSTS": "worker-0.job", "VC_TASK_INDEX": "0", "MA_CURRENT_IP": "127.0.0.9"}
    kept |= {"CUDA_VISIBLE_DEVICES": visible, "ASCEND_VISIBLE_DEVICES": "4,5"}
    for name, value in {**kept, "ASCEND_DEVICE_ID": "3"}.items():
        monkeypatch.setenv(name, value)
    record(project)
    assert (kept | {"DEVICE_ID": device, "ASCEND_DEVICE_ID": device}).items() <= env_of(project, 0).items()


def test_check_says_why_there_will_be_no_table(project, machine, monkeypatch):
    def warning(**keys):
        (found,) = findings(project, **{"procs_per_node": 2, **keys})
        assert found.startswith("warning: No RANK_TABLE_FILE") and "`msrun`" in found
        return found

    assert not findings(project, procs_per_node=2)
    assert "no Ascend card" in warning(resources={"npus": 2})
    assert "no Ascend card" in warning(procs_per_node=1, command="echo $RANK_TABLE_FILE")
    make_machine(machine, network=None)
    assert "card 0 has no address" in warning()
    assert not findings(project, procs_per_node=2, msrun=True)
    make_machine(machine)
    assert not findings(project, procs_per_node=8)
    assert "can use 8" in warning(procs_per_node=9)
    assert "would share card 0" in warning(nodes=2)
    assert "without `resources.npus`" in warning(backend="docker")
    monkeypatch.setenv("RANK_TABLE_FILE", str(put(machine / "table.json", "[")))
    assert "cannot be read as a rank table" in warning()
    put(machine / "table.json", '{"server_list": []}')
    assert "no usable entry" in warning()


@pytest.mark.parametrize("name", ["ASCEND_RT_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"])
def test_check_counts_the_visible_devices(project, name):
    (found,) = findings(project, procs_per_node=4, env={name: "2,3"})
    assert f"{name}=2,3 shows 2 of the 4 devices" in found
    assert not findings(project, procs_per_node=4, env={name: "-1"})


@pytest.mark.parametrize(
    ("command", "script", "expected"),
    [
        ("COUNT=8 bash s/run.sh table.json", LAUNCH_SCRIPT, "error: s/run.sh starts 8 ranks with a loop"),
        ("cd s && ./run.sh 8", "N=$1\r\nfor((i=0;i<N;i++))\r\ndo\r\nRANK_ID=$i python t.py &\r\ndone", "makes 64"),
        ("sh -e s/run.sh", "for i in {0..7}; do\n export RANK_ID=$i # it's a rank\n t &>log &\ndone", "makes 64"),
        ("bash s/run.sh", "for i in $(seq 0 3); do RANK_ID=$i t & done", "makes 32"),
        ("bash s/run.sh", 'N=8\nmpirun --allow-run-as-root \\\n -n "$N" python t.py > log 2>&1 &', "makes 64"),
        ("bash s/run.sh", "if [ $# = 1 ]; then mpirun -n 8 t; fi", "warning: s/run.sh starts 8 ranks"),
        ("bash s/run.sh", "mpirun -n $(nproc) t", "warning: s/run.sh starts its own ranks"),
        ("bash s/run.sh", "N=8\nfor((i=0;i<=$N-1;i++)); do RANK_ID=$i t & done", "makes 64"),
        ("msrun train.py", "", "error: `command` starts 8 ranks with msrun"),
        (["bash", "-c", "python -m torch.distributed.run --nproc-per-node=2 train.py"], "", "makes 16"),
        ("bash s/run.sh", "# mpirun -n 8 t\necho 'use; msrun'\npython t.py &", None),
        ("bash s/run.sh", "for rate in 1 2; do python t.py $rate & done", None),
        ("bash s/run.sh", "for i in 0 1; do RANK_ID=$i python merge.py 2>&1; done", None),
        ("bash s/run.sh", "mpirun -n 1 t; bash s/run.sh; done; fi; for", None),
    ],
)
def test_check_catches_ranks_that_start_ranks(project, command, script, expected):
    put(project.code / "s/run.sh", script)
    found = findings(project, command=command, procs_per_node=8)
    assert len(found) == bool(expected) and all(expected in finding for finding in found), found
    assert not findings(project, command=command)


def test_submit_refuses_64_ranks_and_check_knows_that_mpirun_stays_on_its_node(project):
    with pytest.raises(MslaunchError, match="which makes 64"):
        project.start(command="msrun train.py", procs_per_node=8)
    (found,) = findings(project, command="mpirun -n 8 python train.py", nodes=2)
    assert "would train apart" in found


def test_docker_passes_the_visible_cards_and_the_driver_files_that_exist(project, machine, monkeypatch):
    make_machine(machine, cards=[2, 3, 6, 7])
    put(machine / "usr/local/dcmi/libdcmi.so", "")
    put(machine / "usr/local/bin/npu-smi", "")
    cards = usable_cards("npus", {"ASCEND_RT_VISIBLE_DEVICES": "1,2"})
    assert [card.device for card in cards] == ["3", "6"]
    flags = card_flags("docker", [], ["6"])
    devices = [word.removeprefix("--device=/dev/") for word in flags if word.startswith("--device=")]
    assert devices == ["davinci6", "davinci_manager", "devmm_svm", "hisi_hdc"]
    paths = ("/usr/local/Ascend/driver", "/usr/local/dcmi", "/usr/local/bin/npu-smi", "/etc/hccn.conf")
    bound = [word for word in flags if str(machine) in word]
    assert bound == [f"--mount=type=bind,source={machine}{path},target={path},readonly" for path in paths]


def test_docker_shares_out_the_cards_that_only_its_engine_can_see(project, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    file = project.write(backend="docker", nodes=2, resources={"gpus": 1})
    assert '--gpus="device=7"' in launcher.dry_run(file)["request"][1]
    with pytest.raises(MslaunchError, match="3 devices in all, and only 5, 7"):
        launcher.dry_run(file, {"nodes": 3})


def export_table(file, monkeypatch, *servers):
    def cards(numbers):
        return [{"device_id": str(card), "device_ip": f"10.0.0.{card}", "rank_id": "9"} for card in numbers]

    listed = [{"server_id": f"127.0.0.{n + 1}", "device": cards(numbers)} for n, numbers in enumerate(servers)]
    table = {"status": "completed", "server_count": str(len(listed)), "server_list": listed}
    monkeypatch.setenv("RANK_TABLE_FILE", str(put(file, json.dumps(table))))
    return table


@pytest.mark.slow
def test_a_users_table_for_several_jobs_reaches_their_launch_script_whole(project, monkeypatch):
    table = export_table(project.root / "hccl.json", monkeypatch, range(2), range(2))
    put(project.code / "run.sh", LAUNCH_SCRIPT.replace("sh record.sh", "python train.py"))
    script = "(OUT / f'table{RANK}').write_text(Path(os.environ['RANK_TABLE_FILE']).read_text())"
    project.succeed(script, command="bash run.sh $RANK_TABLE_FILE", env={"COUNT": "2"})
    assert table_of(project, 1) == table


@pytest.mark.slow
def test_a_users_table_may_list_just_the_visible_cards(project, monkeypatch):
    export_table(project.root / "hccl.json", monkeypatch, [4, 5])
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "4,5")
    record(project, procs_per_node=2)
    assert [card for _, card, _ in cards_in(table_of(project, 0))] == ["4", "5"]


@pytest.mark.slow
def test_a_script_that_runs_after_a_launcher_has_a_device(project):
    put(project.code / "bin/mpirun", "#!/bin/sh\n").chmod(0o755)
    command = "bin/mpirun -n 8 python other.py && python train.py"
    assert project.succeed("print(os.environ['DEVICE_ID'])", command=command) == "0\n"
