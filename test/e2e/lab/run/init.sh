#!/usr/bin/env bash
# init.sh COMMAND...: process 1 of a lab. Brings it up, then runs COMMAND.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
steps=$LAB_SOURCE/run

(($$ == 1)) || die "only 'lab run' may start this"

# State is in memory; logs stay on the folder underneath, to outlive the lab.
# The size is no reservation: it is what pools report, and disks are thin.
exec 3<"$LAB_DIR/logs"
mount -t tmpfs -o size=1T,mode=755 lab "$LAB_DIR"
mkdir "$LAB_DIR"/{logs,hosts}
mount --no-canonicalize --bind /proc/self/fd/3 "$LAB_DIR/logs"
exec 3<&-
# Hides the sockets of the machine's own daemons, its libvirtd above all.
mount -t tmpfs -o mode=755 run /run

if [[ $QEMU_PIN == 10 ]]; then ln -s "$QEMU_10_DIR" "$LAB_DIR/qemu"; fi

golden=
if is_cached "$IMAGE_DIR"; then golden=$IMAGE_DIR/golden.qcow2; fi
virtualization=$("$steps/virtualization.sh" "$golden")

{
  echo 'unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY LIBVIRT_DEFAULT_URI'
  printf 'export %q\n' \
    "LAB=$LAB_SOURCE/lab" \
    "LAB_DIR=$LAB_DIR" \
    "LAB_MANAGER_KUBECONFIG=$LAB_DIR/manager.kubeconfig" \
    "LAB_VIRTUALIZATION=$virtualization" \
    "LAB_INSTALLS=$INSTALLS_DIR" \
    "LAB_CONTAINER=$CONTAINER_DIR" \
    "LAB_CSI=$CSI_DIR" \
    "LAB_FIO=$FIO_DIR" \
    "LAB_KUBERNETES_VERSION=v$KUBERNETES_PIN" \
    ${golden:+"LAB_GOLDEN_IMAGE=$golden"} \
    "PATH=$TOOLS_PATH:$PATH" \
    "KUBECONFIG=$LAB_DIR/admin.kubeconfig" \
    "KUBECACHEDIR=$LAB_DIR/kube-cache" \
    "XDG_CONFIG_HOME=$LAB_DIR/config" \
    "CLUSTERCTL_DISABLE_VERSIONCHECK=true"
  # Memory for CPU: the Go programs spend much of theirs on collecting garbage.
  # With madvdontneed=0, the kernel takes their free pages only when it is short of memory.
  echo "export GOGC=300 GODEBUG=madvdontneed=0 GOMEMLIMIT=${LAB_GO_MEMORY:-1500MiB}"
} >"$LAB_DIR/environment"
# shellcheck source=/dev/null
source "$LAB_DIR/environment"

say "starting in $LAB_DIR"
"$steps/network.sh"
"$steps/credentials.sh"
"$steps/repository.sh"
"$steps/management-cluster.sh" 1
touch "$LAB_DIR/ready"
say "ready after $SECONDS s"

# No exec: this shell reaps the orphans. It was started with Ctrl-C ignored.
env --default-signal=INT,QUIT "$@"
