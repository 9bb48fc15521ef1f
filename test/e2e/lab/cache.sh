# shellcheck shell=bash disable=SC2034
# Where each tool is cached. A folder's name holds a hash of its pins and its
# recipe, so checkouts at different commits share the cache safely.
# shellcheck source=pins/versions.sh
source "$LAB_SOURCE/pins/versions.sh"

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/capi-libvirt-lab

# cache_key TEXT PATH...: paths are files or folders of the lab's source.
cache_key() {
  (cd "$LAB_SOURCE" && echo "$1" && find "${@:2}" -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum) |
    sha256sum | cut -c1-12
}

KUBERNETES_DIR=$CACHE/kubernetes-$KUBERNETES_PIN
ACTIONLINT_DIR=$CACHE/actionlint-$ACTIONLINT_PIN
UNPACKED_DIR=$CACHE/unpacked-$(cache_key "" tools/unpack.sh)
QEMU_10_DIR=$CACHE/qemu-10-$(cache_key "" tools/qemu-10.sh)
FIO_DIR=$CACHE/fio-$(cache_key "$FIO_PIN" fio)
ETCD_DIR=$CACHE/etcd-$(cache_key "" pins/etcd tools/go-build.sh)
CLUSTER_API_DIR=$CACHE/cluster-api-$(cache_key "" "pins/cluster-api-$CLUSTER_API_PIN" tools/go-build.sh)
IPAM_DIR=$CACHE/ipam-$(cache_key "" pins/ipam tools/go-build.sh)
OPERATOR_DIR=$CACHE/operator-$(cache_key "" pins/operator tools/go-build.sh)
CSI_DIR=$CACHE/csi-$(cache_key "" pins/csi tools/go-build.sh)
CERT_MANAGER_DIR=$CACHE/cert-manager-$(cache_key "" pins/cert-manager management/cert-manager.sh)
IMAGE_DIR=$CACHE/image-$(cache_key "$KUBERNETES_PIN" pins/etcd image)
CLOUD_IMAGE_DIR=$CACHE/cloud-image-$(cache_key "$KUBERNETES_PIN" cloud-image image/disk.sh oci.sh pins/etcd)
MANAGEMENT_DIR=$CACHE/management-$(cache_key "$CLUSTER_API_DIR $IPAM_DIR $CLOUD_IMAGE_DIR" pins/cert-manager management)
# A stock host's folders end in the name of its security module.
STOCK_INSTALLED_PREFIX=$CACHE/stock-installed-$(cache_key "" stock/install.sh)
STOCK_PREFIX=$CACHE/stock-$(cache_key "" stock/{install,first-boot,machine}.sh)
CONTAINER_DIR=$CACHE/container
INSTALLS_DIR=$CACHE/installs

TOOLS_PATH=$KUBERNETES_DIR/bin:$CLUSTER_API_DIR/bin:$ETCD_DIR/bin:$IPAM_DIR/bin:$UNPACKED_DIR/bin:$ACTIONLINT_DIR/bin

is_cached() { [[ -e $1.done ]]; }

# cached DIR COMMAND...: runs COMMAND to fill DIR, unless it once ran to its end.
cached() {
  local dir=$1
  is_cached "$dir" && return
  mkdir -p "$CACHE"
  (
    flock 9
    is_cached "$dir" && exit
    say "preparing $dir"
    rm -rf "$dir"
    "${@:2}" >&2
    touch "$dir.done"
  ) 9>"$dir.lock"
}
