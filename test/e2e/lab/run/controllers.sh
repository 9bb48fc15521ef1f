#!/usr/bin/env bash
# controllers.sh route-webhooks|start|stop: Cluster API's managers and kube-controller-manager, as plain processes.
source "$(dirname "$0")/../common.sh"
require_lab
: "${PORT_OFFSET:=0}" "${SUFFIX:=}"

declare -A webhook_ports=(
  [capi]=$((9451 + PORT_OFFSET))
  [capi-kubeadm-bootstrap]=$((9452 + PORT_OFFSET))
  [capi-kubeadm-control-plane]=$((9453 + PORT_OFFSET))
  [capi-ipam-in-cluster]=$((9454 + PORT_OFFSET))
)
health_address() { echo "127.0.0.1:$((webhook_ports[$1] + 10))"; }

# manager NAME HEALTH_FLAG FLAG...
manager() {
  daemon "$1$SUFFIX" "$1-manager" --webhook-port="${webhook_ports[$1]}" --webhook-cert-dir="$LAB_DIR/pki" \
    --diagnostics-address=0 "$2=$(health_address "$1")" "${@:3}"
}

route_webhooks() {
  ports=$(for name in "${!webhook_ports[@]}"; do echo "{\"$name-system\": ${webhook_ports[$name]}}"; done | jq -s add)
  kubectl get -o json customresourcedefinitions,mutatingwebhookconfigurations,validatingwebhookconfigurations |
    jq -c --argjson ports "$ports" --rawfile ca "$LAB_DIR/pki/ca.crt" -f "$LAB_SOURCE/run/webhooks.jq" |
    kubectl replace --validate=false -f - >"$LAB_DIR/logs/webhooks$SUFFIX.log"
}

start() {
  # The rate limit would make every machine wait a second for each of its steps.
  manager capi --health-addr --feature-gates=ClusterTopology=true,ReconcilerRateLimiting=false
  manager capi-kubeadm-bootstrap --health-addr \
    --feature-gates=KubeadmBootstrapFormatIgnition=true,ReconcilerRateLimiting=false
  manager capi-kubeadm-control-plane --health-addr \
    --feature-gates=ClusterTopology=true,KubeadmBootstrapFormatIgnition=true,ReconcilerRateLimiting=false
  manager capi-ipam-in-cluster --health-probe-bind-address

  # After the CRDs, which the garbage collector would take up to 30 s to notice.
  daemon "kube-controller-manager$SUFFIX" kube-controller-manager --kubeconfig="$KUBECONFIG" \
    --controllers=namespace,garbagecollector,clusterrole-aggregation,serviceaccount \
    --leader-elect=false --secure-port=0 --kube-api-qps=200 --kube-api-burst=400

  POLL_SECONDS=0.2
  for name in "${!webhook_ports[@]}"; do
    wait_for 120 "$name-manager" curl -fsS "http://$(health_address "$name")/readyz"
    wait_for 120 "the webhooks of $name-manager" \
      curl -sS --cacert "$LAB_DIR/pki/ca.crt" "https://127.0.0.1:${webhook_ports[$name]}/"
  done
  wait_for 120 kube-controller-manager kubectl get serviceaccount default
}

stop() {
  for name in "${!webhook_ports[@]}" kube-controller-manager; do end_daemon "$name$SUFFIX"; done
}

case ${1-} in
  route-webhooks) route_webhooks ;;
  start) start ;;
  stop) stop ;;
  *) die "usage: lab controllers start|stop" ;;
esac
