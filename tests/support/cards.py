"""Stand-ins for `npu-smi` and `nvidia-smi`. A file `busy/N` makes another program use card N."""

# The layout is that of npu-smi 23 and later on Atlas 800T A2 servers.
NPU_SMI = r"""#!/bin/sh
[ "$*" = info ] || exit 215
line='+===========================+===============+====================================================+'
echo '| npu-smi 24.1.0                   Version: 24.1.0                                               |'
echo '| NPU   Name                | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|'
echo '| Chip                      | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |'
for card in CARDS; do
    echo "$line"
    echo "| $card     910B3               | OK            | 93.5        49                0    / 0             |"
    echo "| 0                         | 0000:4$card:00.0  | 0           0    / 0          3392 / 65536         |"
done
echo '| NPU     Chip              | Process id    | Process name             | Process memory(MB)      |'
for card in CARDS; do
    echo "$line"
    if [ -e "${0%/*}/busy/$card" ]; then
        echo "| $card       0                 | 4242          | python                   | 18159                   |"
    else
        echo "| No running processes found in NPU $card                                                            |"
    fi
done
"""
NVIDIA_SMI = r"""#!/bin/sh
[ "$2" = --format=csv,noheader ] || exit 2
for card in CARDS; do
    uuid=GPU-${card}f5c1b0e-8d2a-4c7e-9b31-6a0d4e7f2c19
    case $1 in
    --query-gpu=index,uuid) echo "$card, $uuid" ;;
    --query-compute-apps=gpu_uuid,pid) [ ! -e "${0%/*}/busy/$card" ] || echo "$uuid, 4242" ;;
    *) exit 2 ;;
    esac
done
"""


def install_tools(folder, count):
    """Put both tools in `folder`, for a machine of `count` cards of each kind. Returns the folder `busy`."""
    (folder / "busy").mkdir(parents=True)
    for name, script in (("npu-smi", NPU_SMI), ("nvidia-smi", NVIDIA_SMI)):
        (folder / name).write_text(script.replace("CARDS", " ".join(map(str, range(count)))))
        (folder / name).chmod(0o755)
    return folder / "busy"
