#!/bin/sh
# Gives a node its proxy, its trusted CAs and its registry mirror. It may run again once containerd is installed.
# clusterctl would fill in a variable written with braces, so none is.
set -eu
setting() { sed -n "s/^$1=//p" /etc/kubernetes/node-settings; }
proxy=$(setting proxy) mirror=$(setting mirror) cas=$(setting cas)
direct=$(setting no_proxy),127.0.0.1

if [ -n "$cas" ]; then
  if [ -d /etc/pki/ca-trust/source/anchors ]; then
    file=/etc/pki/ca-trust/source/anchors/cluster.crt update=update-ca-trust
  elif [ -w /usr/local/share/ca-certificates ]; then
    file=/usr/local/share/ca-certificates/cluster.crt update=update-ca-certificates
  else
    file=/etc/ssl/certs/cluster.pem update=update-ca-certificates
  fi
  echo "$cas" | base64 -d >"$file"
  grep -q 'BEGIN CERTIFICATE' "$file" || { echo "the trusted CAs are not PEM in base64" >&2; exit 1; }
  "$update"
fi

# kubeadm is given no proxy, since it would pass that on to the control plane.
if [ -n "$proxy" ]; then
  mkdir -p /etc/systemd/system/containerd.service.d
  printf '%s\n' "HTTP_PROXY=$proxy" "HTTPS_PROXY=$proxy" "NO_PROXY=$direct" >/etc/kubernetes/proxy.env
  printf '%s\n' '[Service]' EnvironmentFile=/etc/kubernetes/proxy.env >/etc/systemd/system/containerd.service.d/proxy.conf
  printf '%s = "%s"\n' proxy "$proxy" noproxy "$direct" >/root/.curlrc
  if [ -d /etc/apt/apt.conf.d ]; then
    printf 'Acquire::%s::Proxy "%s";\n' http "$proxy" https "$proxy" >/etc/apt/apt.conf.d/95proxy
  fi
fi

command -v containerd >/dev/null || exit 0
if [ -n "$mirror" ]; then
  # Before 1.7, containerd needs each registry to be named.
  for registry in _default docker.io ghcr.io quay.io registry.k8s.io; do
    mkdir -p "/etc/containerd/certs.d/$registry"
    printf '[host."%s"]\ncapabilities = ["pull", "resolve"]\n' "$mirror" >"/etc/containerd/certs.d/$registry/hosts.toml"
  done
  if ! containerd config dump | grep -q /etc/containerd/certs.d; then
    containerd config dump | sed -E "s#^( *config_path = )(\"\"|'')#\1'/etc/containerd/certs.d'#" >/etc/containerd/new.toml
    sed '/^imports/d' /etc/containerd/new.toml >/etc/containerd/config.toml
    rm /etc/containerd/new.toml
  fi
fi
systemctl daemon-reload
systemctl restart containerd
