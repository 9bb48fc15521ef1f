#!/usr/bin/env bash
# registry.sh DEBS MIRROR: the files that a registry would serve for kubeadm's images, as MIRROR/v2.
# Each image is only a busybox that sleeps, which makes a real sandbox, and a stand-in for the others.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
debs=$1 mirror=$2

digest() { echo "sha256:$(sha256sum <"$1" | cut -d' ' -f1)"; }
# describe FILE KIND
describe() {
  jq -n --arg type "application/vnd.oci.image.$2" --arg digest "$(digest "$1")" --argjson size "$(stat -c %s "$1")" \
    '{mediaType: $type, $digest, $size}'
}

dpkg-deb --extract "$debs"/busybox-static_*.deb busybox
tar -C busybox -cf layer bin
jq -n --arg layer "$(digest layer)" '{
  architecture: "amd64", os: "linux", rootfs: {type: "layers", diff_ids: [$layer]},
  config: {Entrypoint: ["/bin/busybox", "sleep", "2147483647"]}
}' >config
jq -n --argjson config "$(describe config config.v1+json)" --argjson layer "$(describe layer layer.v1.tar)" \
  '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json", $config, layers: [$layer]}' >manifest

for image in $("$KUBERNETES_DIR/bin/kubeadm" config images list --kubernetes-version "v$KUBERNETES_PIN"); do
  name=${image#*/}
  repository=$mirror/v2/${name%:*}
  install -D -m 644 manifest "$repository/manifests/${name#*:}"
  install -D -m 644 manifest "$repository/manifests/$(digest manifest)"
  for blob in config layer; do
    install -D -m 644 "$blob" "$repository/blobs/$(digest "$blob")"
  done
done
