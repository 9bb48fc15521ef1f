#!/usr/bin/env bash
# create.sh NAME: a host's address, identity and files, which outlast a power cut.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/certificates.sh"
require_lab
name=$1 dir=$LAB_DIR/hosts/$1

# In rotation, so that a client of a removed host does not reach the next one.
claim_address() {
  local number=9
  flock 8
  if [[ -s $LAB_DIR/last-address ]]; then number=$(<"$LAB_DIR/last-address"); fi
  for _ in {10..99}; do
    number=$((number < 99 ? number + 1 : 10))
    if ! grep -qsxF "$SUBNET.$number" /dev/null "$LAB_DIR"/hosts/*/address; then
      echo "$number" >"$LAB_DIR/last-address"
      echo "$SUBNET.$number" >"$dir/address"
      return
    fi
  done
  die "no address is left for host $name"
} 8>"$LAB_DIR/addresses.lock"

mkdir -p "$dir"/{pool,layers/{upper,work,empty},lib/{images,boot},cache/qemu} "$LAB_DIR/logs/hosts/$name"
chmod 711 "$dir/layers/upper"
install -d -o 1000 -g 1000 -m 700 "$dir/home"
# A removed host's logs stay, but the provider's pool among them must not pass to a new one of its name.
rm -rf "$LAB_DIR/logs/hosts/$name/qemu/capi-libvirt"
claim_address
address=$(<"$dir/address")
cd "$dir"
cp -r "$LAB_SOURCE/host/etc" .

uuid=$(</proc/sys/kernel/random/uuid)
echo "host_uuid = \"$uuid\"" >>etc/libvirt/libvirtd.conf
echo "${uuid//-/}" >etc/machine-id
printf '%s\n' "127.0.0.1 localhost" "$address $name" >etc/hosts
mkdir etc/libvirt/{pki,storage/autostart}
ln -s /etc/libvirt/storage/default.xml etc/libvirt/storage/autostart/
cp "$LAB_DIR/pki/ca.crt" etc/libvirt/pki/
issue_certificate etc/libvirt/pki/server "$name" serverAuth "IP:$address,DNS:$name"

# For migrations over TLS, under the names that QEMU looks for.
mkdir -p etc/pki/qemu
cp "$LAB_DIR/pki/ca.crt" etc/pki/qemu/ca-cert.pem
cp etc/libvirt/pki/server.crt etc/pki/qemu/server-cert.pem
cp etc/libvirt/pki/server.key etc/pki/qemu/server-key.pem
cp "$LAB_DIR/credentials/tls.crt" etc/pki/qemu/client-cert.pem
cp "$LAB_DIR/credentials/tls.key" etc/pki/qemu/client-key.pem
chmod 644 etc/pki/qemu/*

cp "$LAB_DIR/pki/authorized_keys" etc/ssh/
# The RSA key is short, since a longer one is slow to make and the scenarios make hundreds of hosts.
for key in ed25519:256 ecdsa:256 rsa:1024; do
  file=etc/ssh/ssh_host_${key%:*}_key
  ssh-keygen -q -t "${key%:*}" -b "${key#*:}" -N '' -C '' -f "$file"
  echo "$address $(cut -d' ' -f1,2 "$file.pub")" >>known_hosts
done

# An overlay shares the golden image, yet lets the host change or delete its own.
# Without metacopy, libvirt's chown would copy all of it.
lower=layers/empty
if [[ -n ${LAB_GOLDEN_IMAGE-} ]]; then lower=$(dirname "$LAB_GOLDEN_IMAGE"); fi
mount -t overlay -o "metacopy=on,lowerdir=$lower,upperdir=layers/upper,workdir=layers/work" pool pool
qemu-img create -q -f qcow2 pool/empty.qcow2 1G
touch created
