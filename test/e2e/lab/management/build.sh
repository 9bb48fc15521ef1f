#!/usr/bin/env bash
# Builds, unless it is cached, what `up` would fetch from the internet, and prints its folder. That has the cloud image,
# a mirror with cert-manager and Cluster API among its images, and a configuration for clusterctl.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
source "$LAB_SOURCE/oci.sh"

# add_program MANIFEST WORD PROGRAM: publishes PROGRAM as that image of MANIFEST which has WORD in its name.
add_program() {
  install -D "$3" layer/manager
  publish mirror "$(sed -n "s/^ *image: \"\?\([^\"]*$2[^\"]*\)\"\?$/\1/p" "$1")" layer \
    '{"Entrypoint": ["/manager"], "User": "65532", "Env": ["GOMAXPROCS=1", "GOGC=400"]}'
}

# add_provider NAME TYPE FOLDER PROGRAM: an emulated Pod would miss its probes and lose its lease, and start over.
add_provider() {
  cp -r "$3" repository
  local components=("$PWD/repository/${3##*/}"/*/*-components.yaml)
  # A release's images are in registry.k8s.io.
  sed -i -e 's#image: gcr.io/#image: registry.k8s.io/#' "${components[0]}"
  sed -i -e '/^ *- --leader-elect$/s/$/=false/' -e '/^        livenessProbe:$/,/^        name: manager$/{/^        name:/!d}' \
    -e 's/^            cpu: 500m$/            cpu: "2"/; s/^            memory: 128Mi$/            memory: 512Mi/' "${components[0]}"
  add_program "${components[0]}" controller "$4"
  echo "  - {name: $1, type: $2, url: \"${components[0]}\"}" >>clusterctl.yaml
}

build() {
  "$LAB_SOURCE/cloud-image/build.sh"
  cached "$CERT_MANAGER_DIR" "$LAB_SOURCE/management/cert-manager.sh" "$CERT_MANAGER_DIR"
  mkdir -p "$MANAGEMENT_DIR"
  cd "$MANAGEMENT_DIR"
  ln -s "$CLOUD_IMAGE_DIR/debian.qcow2" .
  cp -rs "$CLOUD_IMAGE_DIR/mirror" .
  cp -r "$CERT_MANAGER_DIR/repository" .

  local manifest=("$PWD"/repository/cert-manager/*/cert-manager.yaml) program
  sed -i -e 's/^\( *\)- --leader-election-namespace=.*/\1- --leader-elect=false/' \
    -e '/^          livenessProbe:$/,/^          readinessProbe:$/{/readinessProbe:/!d}' "${manifest[0]}"
  for program in controller cainjector webhook; do
    add_program "${manifest[0]}" "cert-manager-$program" "$CERT_MANAGER_DIR/bin/$program"
  done
  printf '%s\n' "cert-manager: {url: \"${manifest[0]}\", version: $(basename "$(dirname "${manifest[0]}")")}" providers: >clusterctl.yaml

  local repository=$CLUSTER_API_DIR/repository bin=$CLUSTER_API_DIR/bin
  add_provider cluster-api CoreProvider "$repository/cluster-api" "$bin/capi-manager"
  add_provider kubeadm BootstrapProvider "$repository/bootstrap-kubeadm" "$bin/capi-kubeadm-bootstrap-manager"
  add_provider kubeadm ControlPlaneProvider "$repository/control-plane-kubeadm" "$bin/capi-kubeadm-control-plane-manager"
  add_provider in-cluster IPAMProvider "$IPAM_DIR/repository/ipam-in-cluster" "$IPAM_DIR/bin/capi-ipam-in-cluster-manager"
  rm -r layer layer.tar config.json manifest.json
}

cached "$MANAGEMENT_DIR" build
echo "$MANAGEMENT_DIR"
