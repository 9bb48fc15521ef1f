#!/usr/bin/env bash
# run.sh ARGUMENT...: runs the built image as its Pod would: as the image's user, with no capability,
# a read-only root, /tmp in memory, and the ServiceAccount's token in place of a kubeconfig.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
require_lab
[[ -f $CONTAINER_DIR/config.json ]] || die "there is no container image: run 'lab container build'"
[[ -n ${LAB_IN_CONTAINER-} ]] || LAB_IN_CONTAINER=1 exec unshare --mount "$0" "$@"

root=$CONTAINER_DIR/root
user=$(jq -r .User "$CONTAINER_DIR/config.json")
mapfile -t entrypoint < <(jq -r '.Entrypoint[]' "$CONTAINER_DIR/config.json")
mapfile -t variables < <(jq -r '.Env[]' "$CONTAINER_DIR/config.json")

mount --bind -o ro "$root" "$root"
mount --rbind /dev "$root/dev"
mount -t proc proc "$root/proc"
mount -t tmpfs -o size=64m tmp "$root/tmp"
mount -t tmpfs -o mode=755 run "$root/run"
account=$root/run/secrets/kubernetes.io/serviceaccount
mkdir -p "$account"
install -m 644 "$LAB_DIR/pki/ca.crt" "$account"
printf capi-libvirt-system >"$account/namespace"
kubectl --kubeconfig "$LAB_MANAGER_KUBECONFIG" config view --raw -o 'jsonpath={.users[0].user.token}' >"$account/token"
mount -o remount,ro "$root/run"

exec env -i "${variables[@]}" KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT=6443 \
  chroot "$root" setpriv --reuid "${user%:*}" --regid "${user#*:}" --clear-groups --no-new-privs \
  --bounding-set -all --inh-caps -all "${entrypoint[@]}" "$@"
