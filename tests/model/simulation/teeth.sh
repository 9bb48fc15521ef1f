#!/usr/bin/env bash
# Shows that the simulation can fail: in a copy of the source, each of safeguards.tsv is switched off in turn.
# An argument is a pattern that picks some.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
checkout=${here%/tests/model/simulation}
CARGO_TARGET_DIR=$(realpath "${CARGO_TARGET_DIR:-$checkout/target}")
export CARGO_TARGET_DIR RUST_BACKTRACE=0

copy=$CARGO_TARGET_DIR/tmp/teeth
rm -rf "$copy" && mkdir -p "$copy"
cp -r "$checkout"/{Cargo.*,README.md,config,src,test,tests} "$copy"
cd "$copy"
# Under the same version, cargo would later take this build for the checkout's.
sed -i '0,/^version = "[^"]*/s//&+teeth/' Cargo.toml

# All go in at once, each behind a variable, so that one build serves them all.
while IFS=$'\t' read -r name file expression without; do
  text=$(<"$file")
  rest=${text#*"$expression"}
  [[ $rest != "$text" && $rest != *"$expression"* ]] || { echo "$file does not have '$expression' just once" >&2; exit 1; }
  switch="(if std::env::var(\"WITHOUT\").is_ok_and(|it| it == \"$name\") { $without } else { $expression })"
  printf '%s\n' "${text%%"$expression"*}$switch$rest" >"$file"
done < <(grep -v '^#' "$here/safeguards.tsv")
sed -i '1i #![allow(warnings)]' src/lib.rs tests/model/main.rs
binary=$(cargo test --test model --no-run --message-format=json | jq -r 'select(.target.name == "model").executable')

SEEDS=0..100 "$binary" every_history >/dev/null
survivors=0
while read -r name; do
  if output=$(WITHOUT=$name "$binary" every_history --nocapture 2>&1); then
    echo "NOT CAUGHT  $name"
    survivors=$((survivors + 1))
  else
    echo "caught      $name: $(grep -o 'SEEDS=[0-9]*' <<<"$output"): $(grep -m1 -A1 'panicked at' <<<"$output" | tail -n1 | cut -c1-80)"
  fi
done < <(grep -v '^#' "$here/safeguards.tsv" | cut -f1 | uniq | grep -E "${1:-}")
((survivors == 0))
