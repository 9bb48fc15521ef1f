#!/usr/bin/env bash
# conda.sh DIR SPEC...: installs packages of conda-forge into DIR.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"

if command -v micromamba >/dev/null; then
  exec micromamba create --yes --quiet --root-prefix "$CACHE/conda" --prefix "$1" \
    --override-channels --channel conda-forge "${@:2}"
fi

install_rattler() {
  /usr/bin/python3 -m venv "$1"
  "$1/bin/pip" install --quiet "py-rattler==$RATTLER_PIN"
}

rattler=$CACHE/rattler-$RATTLER_PIN
cached "$rattler" install_rattler "$rattler"
RATTLER_CACHE_DIR=$CACHE/conda "$rattler/bin/python" "$LAB_SOURCE/tools/conda_install.py" "$@"
