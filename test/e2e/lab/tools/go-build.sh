#!/usr/bin/env bash
# go-build.sh PIN DIR: builds the programs of pins/PIN into DIR/bin, and renders
# their manifests into DIR/repository, laid out as clusterctl expects.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
pin=$1 dir=$2

cd "$LAB_SOURCE/pins/$pin"
export CGO_ENABLED=0 GOTOOLCHAIN=local GOWORK=off
# Memory for CPU: the compiler spends much of its time on collecting garbage, and on debug data that is stripped anyway.
export GOGC=600
compiler_flags=-dwarf=false

# Go refuses to read a go.mod that asks for a newer Go.
if ! go list -m &>/dev/null; then
  cached "$CACHE/go-$GO_PIN" "$LAB_SOURCE/tools/conda.sh" "$CACHE/go-$GO_PIN" "go-nocgo=$GO_PIN"
  PATH=$CACHE/go-$GO_PIN/bin:$PATH
  unset GOROOT
fi

# build PROGRAM PACKAGE
build() {
  say "building $1"
  go build -buildvcs=false -gcflags="all=$compiler_flags" -ldflags='-s -w' -o "$dir/bin/$1" "$2"
}

# render MODULE KUSTOMIZE_ROOT PROVIDER_LABEL FILE
render() {
  local source release
  source=$(go list -m -f '{{.Dir}}' "$1")
  release=$dir/repository/$3/$(go list -m -f '{{.Version}}' "$1")
  install -D -m 644 "$source/metadata.yaml" "$release/metadata.yaml"
  "$KUBERNETES_DIR/bin/kubectl" kustomize "$source/$2" >"$release/$4"
}

case $pin in
  etcd)
    build etcd go.etcd.io/etcd/server/v3
    build etcdctl go.etcd.io/etcd/etcdctl/v3
    build etcdutl go.etcd.io/etcd/etcdutl/v3
    ;;
  cluster-api-*)
    module=sigs.k8s.io/cluster-api
    # The core provider has had a folder of its own since 1.14.
    core=/core
    if [[ $pin == cluster-api-1.13 ]]; then core=; fi
    build clusterctl $module/cmd/clusterctl
    build capi-manager "$module$core"
    build capi-kubeadm-bootstrap-manager $module/bootstrap/kubeadm
    build capi-kubeadm-control-plane-manager $module/controlplane/kubeadm
    render $module ".$core/config/default" cluster-api core-components.yaml
    render $module bootstrap/kubeadm/config/default bootstrap-kubeadm bootstrap-components.yaml
    render $module controlplane/kubeadm/config/default control-plane-kubeadm control-plane-components.yaml
    ;;
  ipam)
    module=sigs.k8s.io/cluster-api-ipam-provider-in-cluster
    # It shares no library's version with the others, and has little to do. So it is not worth optimizing.
    compiler_flags+=' -N -l'
    build capi-ipam-in-cluster-manager $module
    render $module config/default ipam-in-cluster ipam-components.yaml
    ;;
  operator)
    module=sigs.k8s.io/cluster-api-operator
    compiler_flags+=' -N -l'
    build capi-operator-manager $module/cmd
    "$KUBERNETES_DIR/bin/kubectl" kustomize "$(go list -m -f '{{.Dir}}' $module)/config/default" >"$dir/components.yaml"
    ;;
  csi)
    module=github.com/kubernetes-csi
    compiler_flags+=' -N -l'
    build csi-sanity $module/csi-test/v5/cmd/csi-sanity
    build csi-provisioner $module/external-provisioner/v6/cmd/csi-provisioner
    build csi-attacher $module/external-attacher/v4/cmd/csi-attacher
    build csi-resizer $module/external-resizer/v2/cmd/csi-resizer
    build csi-node-driver-registrar $module/node-driver-registrar/cmd/csi-node-driver-registrar
    ;;
  *) die "no recipe for $pin" ;;
esac
