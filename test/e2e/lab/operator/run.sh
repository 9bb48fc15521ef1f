#!/usr/bin/env bash
# Installs the Cluster API Operator in the cluster of $KUBECONFIG, and runs it until it is killed.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
require_lab
is_cached "$OPERATOR_DIR" || die "run 'lab operator build' first"
port=9655

kubectl create -f "$OPERATOR_DIR/components.yaml" >&2
kubectl get -o json customresourcedefinitions,mutatingwebhookconfigurations,validatingwebhookconfigurations |
  jq '.items |= map(select(.metadata.name | contains("operator")))' |
  jq -c --argjson ports "{\"capi-operator-system\": $port}" --rawfile ca "$LAB_DIR/pki/ca.crt" -f "$LAB_SOURCE/run/webhooks.jq" |
  kubectl replace --validate=false -f - >&2
exec "$OPERATOR_DIR/bin/capi-operator-manager" --webhook-port="$port" --webhook-cert-dir="$LAB_DIR/pki" \
  --health-addr="127.0.0.1:$((port + 10))" --diagnostics-address=0 &>>"$LAB_DIR/logs/operator.log"
