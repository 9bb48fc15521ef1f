#!/usr/bin/env bash
# kubeconfig.sh TOKEN: prints a kubeconfig for the lab's API server.
source "$(dirname "$0")/../common.sh"
require_lab

cat <<KUBECONFIG
apiVersion: v1
kind: Config
current-context: lab
contexts:
  - name: lab
    context: {cluster: lab, user: lab}
clusters:
  - name: lab
    cluster:
      server: https://127.0.0.1:$((6443 + PORT_OFFSET))
      certificate-authority-data: $(base64 -w0 "$LAB_DIR/pki/ca.crt")
users:
  - name: lab
    user: {token: "$1"}
KUBECONFIG
