# The node half, in the workload cluster. It has no token. Each $(WORD) is filled in by mod.rs.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: $(DRIVER)
spec:
  attachRequired: true
  fsGroupPolicy: File
---
# The zone of each VM, by its UUID.
apiVersion: v1
kind: ConfigMap
metadata:
  name: libvirt-csi-zones
  namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: libvirt-csi-node
  namespace: kube-system
spec:
  selector:
    matchLabels: &labels {app.kubernetes.io/name: libvirt-csi-node}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      # It uses no network, and so need not wait for a CNI.
      hostNetwork: true
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      containers:
        - name: driver
          image: $(IMAGE)
          args:
            - csi
            - node
            - --endpoint=unix:///var/lib/kubelet/plugins/$(DRIVER)/csi.sock
            - --zones-dir=/zones
          resources: &resources
            requests: {cpu: 5m, memory: 16Mi}
          securityContext: &privileged {privileged: true, runAsUser: 0, runAsGroup: 0}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
            - {name: devices, mountPath: /dev}
            - {name: zones, mountPath: /zones, readOnly: true}
        - name: registrar
          image: $(SIDECARS)/csi-node-driver-registrar:v2.18.1
          args:
            - --csi-address=/var/lib/kubelet/plugins/$(DRIVER)/csi.sock
            - --kubelet-registration-path=/var/lib/kubelet/plugins/$(DRIVER)/csi.sock
            - --plugin-registration-path=/var/lib/kubelet/plugins_registry
            - --timeout=30s
          resources: *resources
          # Under SELinux, only a privileged container may use the socket of another.
          securityContext: *privileged
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: plugins, mountPath: /var/lib/kubelet/plugins/$(DRIVER)}
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
      volumes:
        - {name: plugins, hostPath: {path: /var/lib/kubelet/plugins/$(DRIVER), type: DirectoryOrCreate}}
        - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
        - {name: kubelet, hostPath: {path: /var/lib/kubelet, type: Directory}}
        - {name: devices, hostPath: {path: /dev, type: Directory}}
        - {name: zones, configMap: {name: libvirt-csi-zones}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: libvirt
provisioner: $(DRIVER)
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
