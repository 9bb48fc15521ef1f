#!/usr/bin/env bash
# Leaves only the API server, for the rest of the lab's life.
source "$(dirname "$0")/../common.sh"
require_lab

kubectl delete mutatingwebhookconfigurations,validatingwebhookconfigurations --all >/dev/null
"$LAB_SOURCE/run/controllers.sh" stop
