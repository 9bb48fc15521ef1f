#!/usr/bin/env bash
# render.sh FOLDER KUSTOMIZE...: writes a release's flavors, its ClusterClass and tenant.yaml into FOLDER.
set -euo pipefail
here=$(dirname "$0") release=$1 kustomize=("${@:2}")

build() { "${kustomize[@]}" --load-restrictor LoadRestrictionsNone "$here/$1"; }
with_options() { awk -f "$here/options.awk" "$here/options.txt" -; }

build default | with_options >"$release/cluster-template.yaml"
for flavor in cloud-image external-endpoint flatcar ipam topology; do
  build "$flavor" | with_options >"$release/cluster-template-$flavor.yaml"
done
build classes/libvirt >"$release/clusterclass-libvirt.yaml"
build tenant | cat "$here/tenant/team.yaml" - | with_options >"$release/tenant.yaml"
