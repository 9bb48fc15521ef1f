#!/usr/bin/env bash
# Filters the output of `clusterctl generate cluster` through this folder's patches.
source "$(dirname "$0")/../common.sh"
require_lab

work=$(mktemp -d "$LAB_DIR/overlay.XXXXXX")
trap 'rm -rf "$work"' EXIT
cp "$LAB_SOURCE"/overlay/*.yaml "$work"
cat >"$work/cluster.yaml"
[[ -s $work/cluster.yaml ]] || die "overlay: no cluster came on standard input"
kubectl kustomize "$work"
