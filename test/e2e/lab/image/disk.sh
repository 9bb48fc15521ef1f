#!/usr/bin/env bash
# disk.sh ROOT FILE: a raw GPT disk that boots under BIOS and UEFI.
# It mounts nothing, since loop devices are unreliable in containers.
source "$(dirname "$0")/../common.sh"
root=$1 disk=$2

# In MiB. The root comes last, so that it can grow.
size=3072 grub_start=1 esp_start=2 root_start=18
sectors() { echo $(($1 * 2048)); }
put() { dd of="$disk" bs=1M oflag=seek_bytes seek="$1" conv=notrunc iflag=fullblock status=none; }
little_endian() { printf '%b' "$(printf '\\x%02x' $(($1 & 255)) $(($1 >> 8)))"; }

truncate -s "${size}M" "$disk"
sfdisk --quiet "$disk" <<TABLE
label: gpt
start=${grub_start}MiB, size=$((esp_start - grub_start))MiB, type=21686148-6449-6E6F-744E-656564454649
start=${esp_start}MiB, size=$((root_start - esp_start))MiB, type=uefi
start=${root_start}MiB, size=$((size - root_start - 1))MiB, type=linux
TABLE

uuid=$(</proc/sys/kernel/random/uuid)
echo "UUID=$uuid / ext4 defaults,noatime 0 0" >"$root/etc/fstab"
mkfs.ext4 -q -F -U "$uuid" -E "offset=$((root_start << 20))" -d "$root" "$disk" "$((size - root_start - 1))M"

# All for speed under emulation. With norandmaps, QEMU reuses its translations of
# libraries across processes; highres=off tames Go's microsecond sleeps.
speed="mitigations=off norandmaps highres=off init_on_alloc=0 cryptomgr.notests audit=0 apparmor=0 tsc=reliable no_timer_check"
cat >grub.cfg <<CONFIG
search.fs_uuid $uuid root
linux /boot/vmlinuz root=UUID=$uuid rw console=ttyS0,115200 $speed
initrd /boot/initrd
boot
CONFIG
grub() { grub-mkimage --config grub.cfg --prefix /boot part_gpt ext2 search_fs_uuid linux boot "$@"; }

# What grub-install would patch in: the boot sector names the first sector of
# the core image, and that one names the rest.
grub --format i386-pc --output core.img biosdisk
put $((grub_start << 20)) <core.img
head -c 440 /usr/lib/grub/i386-pc/boot.img | put 0
little_endian "$(sectors $grub_start)" | put $((0x5c))
little_endian $(($(sectors $grub_start) + 1)) | put $(((grub_start << 20) + 0x1f4))

mkdir -p EFI/BOOT
grub --format x86_64-efi --output EFI/BOOT/BOOTX64.EFI
mformat -i esp.img -C -T "$(sectors $((root_start - esp_start)))" -h 64 -s 32 ::
mcopy -i esp.img -s EFI ::
put $((esp_start << 20)) <esp.img
