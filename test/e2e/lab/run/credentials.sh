#!/usr/bin/env bash
# The lab's CA, its servers' keys, and the client credentials that every host accepts.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/certificates.sh"
require_lab

cd "$LAB_DIR"
mkdir -m 700 pki credentials

new_certificate pki/ca "Lab CA" -addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign
issue_certificate pki/tls lab serverAuth "DNS:localhost,IP:127.0.0.1,IP:$SUBNET.1"
openssl ecparam -name prime256v1 -genkey -noout -out pki/service-accounts.key

cp pki/ca.crt credentials/
issue_certificate credentials/tls capi-libvirt clientAuth
ssh-keygen -q -t ed25519 -N '' -C lab -f credentials/ssh-privatekey
mv credentials/ssh-privatekey.pub pki/authorized_keys
