#!/usr/bin/env bash
# Packs fio and its libraries for a guest, unless that is cached.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"

pack() {
  "$LAB_SOURCE/tools/conda.sh" "$FIO_DIR" "fio=$FIO_PIN"
  cd "$FIO_DIR"
  ldd bin/fio | sed -n "s|.* => $FIO_DIR/bin/\.\./\([^ ]*\) .*|\1|p" | tar --create --dereference --file fio.tar --files-from - bin/fio
}

cached "$FIO_DIR" pack
