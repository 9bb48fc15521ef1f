#!/usr/bin/env bash
# Builds the Cluster API Operator unless it is cached.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"

"$LAB_SOURCE/tools/install.sh"
cached "$OPERATOR_DIR" "$LAB_SOURCE/tools/go-build.sh" operator "$OPERATOR_DIR"
