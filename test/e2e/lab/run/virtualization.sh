#!/usr/bin/env bash
# virtualization.sh [IMAGE]: prints KVM or Emulated. On some nested machines
# /dev/kvm opens but guests hang, so only a kernel that prints counts.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
image=${1-}

if [[ -z $image || ! -w /dev/kvm ]]; then
  echo Emulated
  exit
fi

trial_boot() {
  local console=$LAB_DIR/logs/trial-boot.log verdict=Emulated guest
  qemu-system-x86_64 -accel kvm -cpu host -machine q35 -m 512 -nodefaults -display none \
    -drive "file=$image,format=qcow2,if=virtio,readonly=on" -serial stdio </dev/null &>"$console" &
  guest=$!
  if (wait_for 10 "a kernel" grep -q 'Linux version' "$console") 2>/dev/null; then verdict=KVM; fi
  kill "$guest" 2>/dev/null || true
  echo "$verdict" >"$1"
}

verdict=$CACHE/virtualization-$({ uname -r && grep -m1 '^flags' /proc/cpuinfo; } | sha256sum | cut -c1-12)
cached "$verdict" trial_boot "$verdict"
cat "$verdict"
