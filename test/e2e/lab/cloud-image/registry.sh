#!/usr/bin/env bash
# registry.sh DEBS MIRROR: the images that kubeadm pulls, as MIRROR/v2. All but two are of the pinned programs.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
source "$LAB_SOURCE/oci.sh"
debs=$1 mirror=$2

dpkg-deb --extract "$debs"/busybox-static_*.deb busybox
# Kubernetes' programs need the loader, although ldd calls them static.
install -D -t libc/lib64 root/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2
install -D -t libc/lib/x86_64-linux-gnu root/lib/x86_64-linux-gnu/lib{c.so.6,pthread.so.0,resolv.so.2,dl.so.2,m.so.6}

add_iptables() {
  local deb name
  for deb in "$debs"/{iptables,libnftnl11}_*.deb; do
    dpkg-deb --extract "$deb" layer
  done
  install -D -t layer/lib/x86_64-linux-gnu root/usr/lib/x86_64-linux-gnu/lib{xtables.so.12,mnl.so.0}
  install -D -t layer/etc root/etc/protocols
  for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "layer/usr/sbin/$name"; done
}

for image in $("$KUBERNETES_DIR/bin/kubeadm" config images list --kubernetes-version "v$KUBERNETES_PIN"); do
  name=${image##*/} name=${name%:*}
  case $name in
    pause) publish "$mirror" "$image" busybox '{"Entrypoint": ["/bin/busybox", "sleep", "2147483647"]}' ;;
    # It only answers CoreDNS's probes, since nothing in the lab looks up a name.
    coredns)
      mkdir -p busybox/www
      touch busybox/www/{health,ready}
      serve='/bin/busybox httpd -p 8080 -h /www && /bin/busybox httpd -f -p 8181 -h /www'
      publish "$mirror" "$image" busybox "{\"Entrypoint\": [\"/bin/busybox\", \"sh\", \"-c\", \"$serve\"]}"
      ;;
    *)
      rm -rf layer
      cp -r libc layer
      if [[ $name == kube-proxy ]]; then add_iptables; fi
      install -D -t layer/usr/local/bin "$(PATH=$KUBERNETES_DIR/bin:$ETCD_DIR/bin type -P "$name")"
      publish "$mirror" "$image" layer '{"Env": ["PATH=/usr/local/bin:/usr/sbin", "GOGC=400"]}'
      ;;
  esac
done
