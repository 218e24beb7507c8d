# bash enclose.sh ENGINE: as root, from a scratch folder. Runs ENGINE.sh in namespaces with no route out, prints `ready`,
# and takes everything down when standard input closes. Cgroups (hybrid v1) nest under the caller's.
set -e
if [ "$1" != --inside ]; then
    groups=()
    while IFS=: read -r _ controller path; do
        controller=${controller#name=}
        parent=/sys/fs/cgroup/${controller:-unified}${path%/}
        mkdir "$parent/test-$$"
        groups+=("$parent/test-$$")
        if [ "$controller" = cpuset ]; then
            for file in cpuset.cpus cpuset.mems; do cat "$parent/$file" >"$parent/test-$$/$file"; done
        fi
    done </proc/self/cgroup
    (
        for group in "${groups[@]}"; do echo $BASHPID >"$group/cgroup.procs"; done
        exec unshare -Cnmpuif --kill-child --mount-proc bash "$0" --inside "$1"
    ) || true
    for _ in $(seq 50); do
        find "${groups[@]}" -depth -type d -exec rmdir {} + 2>/dev/null || true
        ls -d "${groups[@]}" 2>/dev/null | grep -q . || break
        sleep 0.2
    done
    exit
fi

exec 3>&1 4<&0 >engine.log 2>&1 </dev/null
await() { timeout 120 sh -c "until $1; do sleep 0.2; done >/dev/null 2>&1"; }

cgroups=/sys/fs/cgroup
umount -R $cgroups
mount -t tmpfs tmpfs $cgroups
for controller in cpu cpuacct cpuset memory devices freezer blkio pids; do
    mkdir $cgroups/$controller
    mount -t cgroup -o $controller cgroup $cgroups/$controller
done
mkdir $cgroups/systemd $cgroups/unified
mount -t cgroup -o none,name=systemd cgroup $cgroups/systemd
mount -t cgroup2 cgroup $cgroups/unified

for folder in /run /var/lib /var/log /dev/shm /etc/docker /etc/cni; do
    [ ! -d $folder ] || mount -t tmpfs tmpfs $folder
done
# containerd writes to /opt, where the interpreter may live.
mkdir /run/opt
mount --rbind /opt /run/opt
mount -t tmpfs tmpfs /opt
for folder in /run/opt/*/; do
    [ ! -d "$folder" ] || mount --mkdir --rbind "$folder" "${folder#/run}"
done

hostname head
echo '127.0.0.1 localhost head' >/run/hosts
echo 'nameserver 127.0.0.1' >/run/resolv.conf
mount --bind /run/hosts /etc/hosts
mount --bind /run/resolv.conf /etc/resolv.conf
mount --make-rshared /
ip link set lo up
ip link add br0 type bridge
ip address add 10.193.0.1/24 dev br0
ip link set br0 up

minio server --address :19000 minio-data >minio.log 2>&1 3>&- &
source "$(dirname "$0")/$2.sh" 3>&-
echo ready >&3
read -r -t 1200 <&4 || true
! declare -F stop >/dev/null || stop
