# On a busy machine an emulated guest misses its probes, and the restarts that
# follow keep it from ever catching up.
- op: add
  path: /spec/kubeadmConfigSpec/initConfiguration/patches
  value: {directory: /etc/kubernetes/patches}
- op: add
  path: /spec/kubeadmConfigSpec/files/-
  value:
    path: /etc/kubernetes/patches/etcd.yaml
    content: |
      spec:
        containers:
          - {name: etcd, startupProbe: null, livenessProbe: null, readinessProbe: {periodSeconds: 10}}
- op: add
  path: /spec/kubeadmConfigSpec/files/-
  value:
    path: /etc/kubernetes/patches/kube-apiserver.yaml
    content: |
      spec:
        containers:
          - {name: kube-apiserver, startupProbe: null, livenessProbe: null, readinessProbe: {periodSeconds: 10}}
- op: add
  path: /spec/kubeadmConfigSpec/files/-
  value:
    path: /etc/kubernetes/patches/kube-controller-manager.yaml
    content: |
      spec:
        containers:
          - {name: kube-controller-manager, startupProbe: null, livenessProbe: null}
- op: add
  path: /spec/kubeadmConfigSpec/files/-
  value:
    path: /etc/kubernetes/patches/kube-scheduler.yaml
    content: |
      spec:
        containers:
          - {name: kube-scheduler, startupProbe: null, livenessProbe: null}
