# shellcheck shell=bash disable=SC2034
# The virtual machine that a stock host is. Sourced with its name, which begins with that of its security module.
# shellcheck source=../cache.sh
source "$LAB_SOURCE/cache.sh"

name=${1-}
case $name in
  apparmor-twin) number=7 arguments="systemd.hostname=$name ip=$SUBNET.7:::255.255.255.0:::none" ;;
  apparmor) number=8 arguments= ;;
  selinux) number=9 arguments=security=selinux ;;
  *) die "a stock host is 'apparmor', 'apparmor-twin' or 'selinux', not '$name'" ;;
esac
# The twin is a second copy of the same disk, whose kernel gives it another name and address.
module=${name%-twin}
address=$SUBNET.$number
installed=$STOCK_INSTALLED_PREFIX-$module
prepared=$STOCK_PREFIX-$module

# All for speed under emulation, as in the golden image.
speed="mitigations=off norandmaps init_on_alloc=0 cryptomgr.notests tsc=reliable no_timer_check"
processor=(-accel tcg -cpu Nehalem)
if [[ ${LAB_VIRTUALIZATION-} == KVM ]]; then processor=(-accel kvm -cpu Nehalem); fi

# Its console is standard output. It still needs a -drive, and the tap that is of its name.
qemu=(
  qemu-system-x86_64 "${processor[@]}" -machine q35 -smp 2 -m 4G -nodefaults -display none -serial file:/dev/stdout
  -uuid "00000000-0000-4000-8000-00000000000$number"
  -kernel "$installed/vmlinuz" -initrd "$installed/initrd" -append "root=/dev/vda rw console=ttyS0 $speed $arguments"
  -netdev "tap,id=uplink,ifname=$name,script=no,downscript=no"
  -device "virtio-net-pci,netdev=uplink,mac=02:00:00:00:00:0$number,romfile="
  -device virtio-rng-pci
)

as_administrator() {
  ssh -F none -i "$installed/root.key" -o "UserKnownHostsFile=$installed/known_hosts" -o BatchMode=yes \
    -o "HostKeyAlias=$(cut -d' ' -f1 "$installed/known_hosts" | uniq)" \
    -o ConnectTimeout=30 -o ServerAliveInterval=30 "root@$address" "${@@Q}"
}

wait_for_ssh() { POLL_SECONDS=2 wait_for 900 "SSH on the stock host $name" as_administrator true; }
