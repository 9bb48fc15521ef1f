#!/usr/bin/env bash
# scenarios.sh [FILTER...]: runs the scenarios that match in one lab, or with no filter all but the long ones.
source "$(dirname "$0")/common.sh"

if (($#)); then
  exec "$LAB_SOURCE/lab" run cargo test --locked --offline --test e2e -- --test-threads=1 "$@"
fi

binary=$(cargo test --locked --test e2e --no-run --message-format=json | jq -r 'select(.target.name == "e2e").executable // empty')
queue=$(mktemp -d)
trap 'rm -rf "$queue"' EXIT
named() { "$binary" --list "$@" | sed -n 's/: test$//p'; }

# work_off LABS NAME...: a lab that fails is seen in what it leaves undone.
work_off() {
  seq "$1" | xargs -P "$1" -I{} "$LAB_SOURCE/lab" run "$LAB_SOURCE/run/work-off.sh" "$binary" "$queue" "${@:2}" || true
}

# With the cores full, a Go program's second thread only spins, and collects garbage in others' time.
export GOMAXPROCS=1
# Under this policy, which the labs inherit, a process that wakes does not interrupt the one that runs.
chrt --batch --pid 0 $$

# These mostly wait, so three labs share two cores. The busy ones go first, and leave a booted guest to fill later gaps.
busy=(clusterctl:: rollouts:: crashes:: faults:: images::)
mapfile -t names < <(for each in "${busy[@]}"; do named "$each" --skip long::; done && named --skip long:: --skip booted_cluster::)
# The light scenarios at the end fill the gaps that the booted cluster leaves.
mapfile -t booted < <(named booted_cluster::)
beside=36
names=("${names[@]:0:${#names[@]}-beside}" "${booted[@]}" "${names[@]: -beside}")
work_off 3 "${names[@]}" &
# Two more labs use what those leave idle. On a slow machine that is little, and more load would end Leases.
SPARE=1 work_off 2 "${names[@]}"
wait

passed=$(find "$queue" -name passed | wc -l)
failed=$(($(named --skip long:: | wc -l) - passed))
find "$queue" -name failed -exec cat {} +
echo "scenarios: $passed passed, $failed failed"
((passed > 0 && failed == 0))
