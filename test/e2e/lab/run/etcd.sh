#!/usr/bin/env bash
# etcd.sh start|stop: its data stay in $LAB_DIR/etcd in between.
source "$(dirname "$0")/../common.sh"
require_lab
: "${PORT_OFFSET:=0}" "${SUFFIX:=}"
etcd=http://127.0.0.1:$((2379 + PORT_OFFSET))

case ${1-} in
  start)
    daemon "etcd$SUFFIX" etcd --data-dir="$LAB_DIR/etcd$SUFFIX" --unsafe-no-fsync --log-level=warn \
      --listen-client-urls="$etcd" --advertise-client-urls="$etcd" --listen-peer-urls="http://127.0.0.1:$((2380 + PORT_OFFSET))"
    wait_for 60 etcd curl -fsS "$etcd/health"
    ;;
  stop) end_daemon "etcd$SUFFIX" ;;
  *) die "usage: lab etcd start|stop" ;;
esac
