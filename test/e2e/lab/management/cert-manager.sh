#!/usr/bin/env bash
# cert-manager.sh DIR: builds cert-manager's programs into DIR/bin, and its manifest as clusterctl expects to find it.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
dir=$1 module=github.com/cert-manager/cert-manager

"$LAB_SOURCE/tools/conda.sh" "$dir/tools" "go-nocgo=$GO_PIN" "kubernetes-helm=$HELM_PIN"
PATH=$dir/tools/bin:$PATH
unset GOROOT
export CGO_ENABLED=0 GOTOOLCHAIN=local GOWORK=off GOGC=600

cd "$LAB_SOURCE/pins/cert-manager"
go build -buildvcs=false -gcflags=all=-dwarf=false -ldflags='-s -w' -o "$dir/bin/" $module/cmd/{controller,cainjector,webhook}

source=$(go list -m -f '{{.Dir}}' $module)/deploy version=$(go list -m -f '{{.Version}}' $module)
cp -r --no-preserve=mode "$source/charts/cert-manager" "$dir/chart"
cp --no-preserve=mode "$source"/crds/*.yaml "$dir/chart/templates"
printf '%s\n' 'apiVersion: v1' 'name: cert-manager' "version: $version" "appVersion: $version" >"$dir/chart/Chart.yaml"
mkdir -p "$dir/repository/cert-manager/$version"
{
  printf '%s\n' 'apiVersion: v1' 'kind: Namespace' 'metadata: {name: cert-manager}'
  helm template cert-manager "$dir/chart" --namespace cert-manager --no-hooks --set startupapicheck.enabled=false
} >"$dir/repository/cert-manager/$version/cert-manager.yaml"
rm -rf "$dir/tools" "$dir/chart"
