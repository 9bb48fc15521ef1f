#!/usr/bin/env bash
# Builds csi-sanity and the CSI sidecars unless they are cached.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"

"$LAB_SOURCE/tools/install.sh"
cached "$CSI_DIR" "$LAB_SOURCE/tools/go-build.sh" csi "$CSI_DIR"
