# The kubelet rewrites these host-wide settings when it starts, so it gets private copies.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done

openssl genrsa -out accounts.key 2048
printf '%s\n' admin-token,admin,1,system:masters user-token,user,2 >tokens.csv
etcd --data-dir /run/etcd --unsafe-no-fsync \
    --listen-client-urls http://127.0.0.1:19320 --advertise-client-urls http://127.0.0.1:19320 \
    --listen-peer-urls http://127.0.0.1:19321 >etcd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:19320 --bind-address 127.0.0.1 --advertise-address 10.193.0.1 \
    --secure-port 19322 --cert-dir certs --token-auth-file tokens.csv --authorization-mode RBAC \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    --service-account-issuer https://test.invalid --service-cluster-ip-range 10.193.2.0/24 \
    --kubelet-preferred-address-types InternalIP --enable-priority-and-fairness=false >api.log 2>&1 &
cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
current-context: admin
clusters: [{name: test, cluster: {server: "https://127.0.0.1:19322", certificate-authority: $PWD/certs/apiserver.crt}}]
users:
  - {name: admin, user: {token: admin-token}}
  - {name: user, user: {token: user-token}}
  - {name: stranger, user: {token: wrong-token}}
contexts:
  - {name: admin, context: {cluster: test, user: admin}}
  - {name: user, context: {cluster: test, user: user}}
  - {name: stranger, context: {cluster: test, user: stranger}}
END

mkdir cni
cat >cni/10-test.conflist <<END
{"cniVersion": "0.4.0", "name": "test", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
 "ipam": {"type": "host-local", "subnet": "10.193.1.0/24", "routes": [{"dst": "10.193.0.0/24"}]}}]}
END
cat >containerd.toml <<END
version = 2
root = "$STORE"
state = "/run/containerd"
[grpc]
address = "/run/containerd/test.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$PWD/cni"
END
containerd --config containerd.toml >containerd.log 2>&1 &
await '[ -S /run/containerd/test.sock ]'

# load NAME LAYER CONFIG: an image of one layer, in the format of `docker save`.
load() {
    local ctr=(ctr --address /run/containerd/test.sock --namespace k8s.io images)
    "${ctr[@]}" check --quiet | grep -qx "$1" && return
    ln -sf "$2" layer.tar
    echo "{\"architecture\": \"$(dpkg --print-architecture)\", \"os\": \"linux\", \"config\": $3,
        \"rootfs\": {\"type\": \"layers\", \"diff_ids\": [\"sha256:$(openssl sha256 -r layer.tar | cut -c-64)\"]}}" >config.json
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
    tar -ch config.json manifest.json layer.tar | "${ctr[@]}" import -
}
tar -C /usr -chf pause.tar bin/catatonit
load localhost/pause:1 pause.tar '{"Entrypoint": ["/bin/catatonit", "-P"]}'
load "$IMAGE" "$MSLAUNCH_TEST_ENGINES/image.tar" '{"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]}'

await 'kubectl get --raw /readyz'
member=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
controllers=job,garbagecollector,ttl-after-finished,nodelifecycle,podgc,serviceaccount,root-ca-cert-publisher
kube-controller-manager "${member[@]}" --controllers $controllers --service-account-private-key-file accounts.key \
    --root-ca-file certs/apiserver.crt >controllers.log 2>&1 &
kube-scheduler "${member[@]}" >scheduler.log 2>&1 &
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/test.sock
address: 10.193.0.1
port: 19323
healthzPort: 0
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
END
kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip 10.193.0.1 >kubelet.log 2>&1 &

# Jobs run under the strictest Pod Security Standard, sent by a user with only the rights that the manual lists.
kubectl create namespace training
kubectl label namespace training pod-security.kubernetes.io/enforce=restricted
kubectl -n training create role submit --verb=create,get,list,patch,delete --resource=jobs.batch,secrets,configmaps
kubectl -n training create role watch --verb=list --resource=pods,events
for role in submit watch; do kubectl -n training create rolebinding $role --role=$role --user=user; done
await 'kubectl get nodes | grep -q " Ready" && kubectl -n training get serviceaccount default'
await '! kubectl get nodes -o jsonpath={..taints} | grep -q .'
