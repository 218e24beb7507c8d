# Two hosts, each with a network, a name and a home folder of its own, and neither sees the submitter's files.
# The user's config reaches b only through a.
mkdir /run/sshd /run/hosts.d .ssh
ssh-keygen -q -t ed25519 -N '' -f .ssh/key
# ssh finds its config through the password file, so root's home moves here.
sed "s|^root:.*|root:x:0:0:root:/run/home:/bin/bash|" /etc/passwd >/run/passwd
mount --bind /run/passwd /etc/passwd
mkdir /run/home
ln -s "$PWD/.ssh" /run/home/.ssh
cat >.ssh/config <<END
Host a stranger
    HostName 10.193.0.11
Host b
    HostName 10.193.0.12
    ProxyJump a
Host stranger
    HostKeyAlias stranger
Host *
    IdentityFile ~/.ssh/key
    # The defaults take several times the CPU.
    KexAlgorithms curve25519-sha256
    Ciphers aes128-gcm@openssh.com
END
chmod 600 .ssh/config

number=10
for host in a b; do
    number=$((number + 1))
    own=/run/hosts.d/$host
    mkdir -p "$own/home/.ssh" "$own/locks"
    cp .ssh/key.pub "$own/home/.ssh/authorized_keys"
    echo 'echo "Welcome, says a login script"' >"$own/home/.bashrc"
    ssh-keygen -q -t ed25519 -N '' -f "$own/key"
    echo "10.193.0.$number $(cat "$own/key.pub")" >>.ssh/known_hosts
    cat >"$own/config" <<END
HostKey $own/key
PidFile $own/pid
StrictModes no
$([ $host = a ] || echo 'AllowUsers root@10.193.0.11')
END
    ip netns add $host
    ip link add to-$host type veth peer name eth0 netns $host
    ip link set to-$host master br0 up
    ip -n $host address add 10.193.0.$number/24 dev eth0
    ip -n $host link set eth0 up
    ip -n $host link set lo up
    ip netns exec $host unshare --uts --mount sh -ec "
        hostname host-$host
        mount --bind $own/home /run/home
        mount --bind $own/locks /var/tmp
        mount -t tmpfs tmpfs '$(dirname "$PWD")'
        cd /
        exec $(command -v sshd) -D -e -f $own/config" &
done
await 'ssh -o BatchMode=yes b true'
