#!/usr/bin/env bash
# Installs the missing ones of pins/debian-packages.txt.
source "$(dirname "$0")/../common.sh"

command -v apt-get >/dev/null || die "the lab needs Debian 12: apt-get was not found"

missing() {
  comm -23 \
    <(sed 's/#.*//' "$LAB_SOURCE/pins/debian-packages.txt" | xargs -n1 | sort) \
    <(dpkg-query --show --showformat='${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | sort)
}

# Twice, since installing QEMU can remove a qemu-utils of another version.
for _ in 1 2; do
  mapfile -t packages < <(missing)
  ((${#packages[@]})) || exit 0
  say "installing ${packages[*]}"
  as_root apt-get update -qq >&2
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -o DPkg::Lock::Timeout=300 --no-install-recommends "${packages[@]}" >&2
done
[[ -z $(missing) ]] || die "could not install: $(missing | xargs)"
