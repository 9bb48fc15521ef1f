#!/usr/bin/env bash
# demo.sh MANAGER: two hosts and a real cluster on them, inside a lab. `make demo` runs it.
source "$(dirname "$0")/common.sh"
require_lab
manager=$(realpath "${1:?usage: demo.sh PATH_OF_CAPI_LIBVIRT}")
[[ -n ${LAB_GOLDEN_IMAGE-} ]] || die "the demo needs the golden image: run 'lab image'"

PATH=$(dirname "$manager"):$PATH
cd "$LAB_DIR"
POLL_SECONDS=1

step() { printf '\n== %s (%d:%02d)\n' "$1" $((SECONDS / 60)) $((SECONDS % 60)); }

show() {
  echo "\$ $*"
  "$@"
}

# Each host gets memory for one kvm.small, after its reserve.
add_host() {
  local flags=(--name "$1" --bridge br0 --ssh-key credentials/ssh-privatekey --known-hosts "hosts/$1/known_hosts")
  [[ $LAB_VIRTUALIZATION == KVM ]] || flags+=(--emulated)
  "$LAB" host start "$1"
  show capi-libvirt host add "qemu+ssh://capi@$(<"hosts/$1/address")/system" "${flags[@]}"
  kubectl patch libvirthost "$1" --type merge \
    --patch '{"spec": {"capacity": {"cpu": 2, "memory": "5Gi"}, "reserved": {"memory": "1Gi"}}}'
}

add_image() {
  kubectl apply -f - <<IMAGE
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtImage
metadata: {name: golden}
spec:
  source:
    volume: {name: golden.qcow2}
IMAGE
}

manager_answers() { curl -fsS http://127.0.0.1:9440/readyz; }

# Prints each machine's changes until both have a Ready Node.
follow_machines() {
  local deadline=$((SECONDS + 1500)) before='' now
  until [[ $(grep -c ', Node ready$' <<<"$before") == 2 ]]; do
    ((SECONDS < deadline)) || die "the cluster did not come up: $(clusterctl describe cluster demo --grouping=false)"
    manager_answers >/dev/null || die "the manager stopped: $(tail -n 5 logs/manager.log)"
    now=$(kubectl get machines -o json | jq -r '
      def condition($type): first(.status.conditions[]? | select(.type == $type)) // {};
      .items[] | "\(.metadata.name): " + (
        if condition("NodeReady").status == "True" then "running, Node ready"
        elif .status.nodeRef then "running, Node joined"
        elif condition("InfrastructureReady").status == "True" then "running, waiting for kubeadm"
        else condition("InfrastructureReady").reason // "created" end)')
    comm -13 <(sort <<<"$before") <(sort <<<"$now") | while read -r line; do
      printf '%3d:%02d  %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$line"
    done
    before=$now
    sleep 3
  done
}

two_wait_for_room() { [[ $(clusterctl describe cluster demo) == *"InstanceTypeUnavailable: 2 machines"* ]]; }

step "The lab has installed the provider"
echo '$ clusterctl init --infrastructure libvirt --ipam in-cluster'
grep '^Installing' logs/clusterctl-init.log
daemon manager env KUBECONFIG="$LAB_MANAGER_KUBECONFIG" "$manager" manager --leader-elect --health-addr 127.0.0.1:9440
wait_for 60 "the manager (see logs/manager.log)" manager_answers

step "Register two hosts, the instance types and an image"
add_host host-a
add_host host-b
show kubectl apply -f repository/infrastructure-libvirt/*/instance-types.yaml
add_image
show kubectl wait --for=condition=Ready --timeout=120s libvirthosts,libvirtimages --all
show kubectl get libvirthosts

step "Create a cluster"
export CONTROL_PLANE_ENDPOINT_HOST=$SUBNET.200 LIBVIRT_IMAGE=golden
generate=(clusterctl generate cluster demo --kubernetes-version "$LAB_KUBERNETES_VERSION" --worker-machine-count 1)
echo "\$ ${generate[*]} | lab overlay | kubectl apply -f -"
"${generate[@]}" | "$LAB" overlay | kubectl apply -f -

step "Wait for its Nodes"
[[ $LAB_VIRTUALIZATION == KVM ]] || echo "KVM does not work here, so the guests are emulated. This takes some minutes."
follow_machines
show kubectl get libvirtmachines
clusterctl get kubeconfig demo >demo.kubeconfig
show kubectl --kubeconfig demo.kubeconfig get nodes -o wide

step "Ask for more workers than fit"
show kubectl scale machinedeployment demo-md-0 --replicas 3
wait_for 300 "two machines to wait for room" two_wait_for_room
show clusterctl describe cluster demo
show capi-libvirt capacity
# It exits 1 for the machines that wait.
show capi-libvirt doctor || (($? == 1))

if [[ ${KEEP-} == 1 ]]; then
  step "The lab stays up until Ctrl-C"
  echo "Explore it from another terminal: LAB_DIR=$LAB_DIR $LAB enter"
  echo "The new cluster's kubeconfig is $LAB_DIR/demo.kubeconfig"
  sleep infinity
fi
