#!/usr/bin/env bash
# The lab's bridge and its DHCP server. Nothing leads out of this namespace.
source "$(dirname "$0")/../common.sh"
require_lab

# A bridge with no fixed MAC takes another as hosts come and go.
ip -batch - <<LINKS
link set lo up
link add lab0 address 02:00:00:00:00:01 type bridge
address add $SUBNET.1/24 dev lab0
address add $SUBNET6:1/64 dev lab0 nodad
link set lab0 up
LINKS

dnsmasq --conf-file=/dev/null --port=0 --interface=lab0 --user=root --pid-file= \
  --dhcp-range="$SUBNET.100,$SUBNET.199,12h" --dhcp-authoritative --no-ping \
  --dhcp-leasefile="$LAB_DIR/dhcp.leases" --log-facility="$LAB_DIR/logs/dnsmasq.log"
