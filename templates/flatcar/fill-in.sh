#!/bin/sh
# fill-in.sh META_DATA FILE...: Ignition has no templates, so this puts in the values that cloud-init would.
# clusterctl would fill in a variable written with braces, so none is.
set -eu
edits=$(sed -n 's/^ *"\([a-z_]*\)": "\(.*\)",\{0,1\}$/s|{{ ds.meta_data.\1 }}|\2|g/p' "$1")
shift
for file; do
  [ ! -e "$file" ] || sed -i "$edits" "$file"
done
