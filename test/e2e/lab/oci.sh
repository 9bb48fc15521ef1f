# shellcheck shell=bash
# Writes the files that a registry would serve for an image. Any web server can then stand in for the registry.

oci_digest() { echo "sha256:$(sha256sum <"$1" | cut -d' ' -f1)"; }

# oci_descriptor FILE KIND
oci_descriptor() {
  jq -n --arg type "application/vnd.oci.image.$2" --arg digest "$(oci_digest "$1")" --argjson size "$(stat -c %s "$1")" \
    '{mediaType: $type, $digest, $size}'
}

# publish MIRROR REGISTRY/NAME:TAG FOLDER CONFIG_JSON: FOLDER becomes the one layer, uncompressed since guests are emulated.
publish() {
  local name=${2#*/}
  local repository=$1/v2/${name%:*}
  tar -C "$3" -cf layer.tar .
  jq -n --arg layer "$(oci_digest layer.tar)" --argjson config "$4" \
    '{architecture: "amd64", os: "linux", rootfs: {type: "layers", diff_ids: [$layer]}, $config}' >config.json
  jq -n --argjson config "$(oci_descriptor config.json config.v1+json)" --argjson layer "$(oci_descriptor layer.tar layer.v1.tar)" \
    '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json", $config, layers: [$layer]}' >manifest.json
  install -D -m 644 manifest.json "$repository/manifests/${name#*:}"
  install -D -m 644 manifest.json "$repository/manifests/$(oci_digest manifest.json)"
  install -D -m 644 config.json "$repository/blobs/$(oci_digest config.json)"
  install -D -m 644 layer.tar "$repository/blobs/$(oci_digest layer.tar)"
}
