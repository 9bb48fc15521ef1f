#!/usr/bin/env bash
# container-images.sh ROOT: makes the control plane's images from the pinned
# programs and puts them into ROOT's containerd, since guests reach no registry.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
root=$1

ctr() { chroot "$root" ctr --namespace k8s.io "$@"; }

# import NAME:TAG ENTRYPOINT_JSON: the folder "layer" becomes an image.
import() {
  tar -C layer -cf layer.tar .
  jq -n --argjson entrypoint "$2" --arg digest "sha256:$(sha256sum layer.tar | cut -d' ' -f1)" '{
    architecture: "amd64", os: "linux",
    config: {Env: ["PATH=/bin", "GOGC=400"], Entrypoint: $entrypoint},
    rootfs: {type: "layers", diff_ids: [$digest]}
  }' >config.json
  jq -n --arg tag "lab.invalid/$1" '[{Config: "config.json", RepoTags: [$tag], Layers: ["layer.tar"]}]' >manifest.json
  tar -c manifest.json config.json layer.tar | ctr images import -
  rm -r layer layer.tar
}

# import_program PATH TAG
import_program() {
  local name=${1##*/}
  install -D "$1" "layer/bin/$name"
  # Kubernetes' programs need the loader, although ldd calls them static.
  install -D -t layer/lib64 "$root/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"
  install -D -t layer/lib/x86_64-linux-gnu "$root"/lib/x86_64-linux-gnu/lib{c.so.6,pthread.so.0,resolv.so.2,dl.so.2}
  import "$name:$2" "[\"$name\"]"
}

# containerd changes mounts, which needs its root to be a mount point.
mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
mount -t tmpfs run "$root/run"
mount --rbind /dev "$root/dev"
printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >"$root/run/import.toml"
chroot "$root" containerd --config /run/import.toml --log-level error &
containerd=$!
wait_for 60 containerd ctr version

for name in kube-apiserver kube-controller-manager kube-scheduler; do
  import_program "$KUBERNETES_DIR/bin/$name" "v$KUBERNETES_PIN"
done
# Under the tag that kubeadm asks for, whatever the program's own version.
import_program "$ETCD_DIR/bin/etcd" \
  "$("$KUBERNETES_DIR/bin/kubeadm" config images list --kubernetes-version "v$KUBERNETES_PIN" | sed -n 's|.*/etcd:||p')"

# The tag is the one in files/etc/containerd/config.toml.
install -D "$root/bin/busybox" layer/bin/busybox
chroot layer /bin/busybox --install -s /bin
import pause:3.10.1 '["sh", "-c", "trap exit INT TERM; sleep 2147483647 & wait"]'

kill "$containerd"
wait "$containerd"
