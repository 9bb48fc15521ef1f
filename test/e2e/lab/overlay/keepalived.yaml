# keepalived holds the endpoint's address, since the image has no kube-vip.
# The manifest is moved aside last, so the template's own commands still run on it.
- op: add
  path: /spec/kubeadmConfigSpec/files/-
  value:
    path: /etc/keepalived/endpoint
    content: replaced by kustomization.yaml
- op: add
  path: /spec/kubeadmConfigSpec/files/-
  value:
    path: /etc/keepalived/start.sh
    content: |
      set -eu
      endpoint=$(cat /etc/keepalived/endpoint)
      cat >/etc/keepalived/keepalived.conf <<CONFIG
      vrrp_instance endpoint {
        interface $(ip -o route get "$endpoint" | sed 's/.* dev \([^ ]*\).*/\1/')
        virtual_router_id ${endpoint##*.}
        nopreempt
        virtual_ipaddress {
          $endpoint
        }
      }
      CONFIG
      systemctl start keepalived
- op: add
  path: /spec/kubeadmConfigSpec/preKubeadmCommands/-
  value: mv /etc/kubernetes/manifests/kube-vip.yaml /etc/kubernetes/ && sh /etc/keepalived/start.sh
# Only the command that edits the manifest again goes. The test of kubeadm's success stays.
- op: remove
  path: /spec/kubeadmConfigSpec/postKubeadmCommands/0
