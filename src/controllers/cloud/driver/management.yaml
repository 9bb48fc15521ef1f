# The controller half, in the cluster's namespace of the management cluster. Each $(WORD) is filled in by mod.rs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: $(NAME)
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: $(NAME)
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-libvirt-system-csi}
subjects:
  - {kind: ServiceAccount, name: $(NAME), namespace: $(NAMESPACE)}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: $(NAME)
spec:
  replicas: 1
  selector:
    matchLabels: &labels {app.kubernetes.io/name: capi-libvirt-csi, app.kubernetes.io/instance: $(CLUSTER)}
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: $(NAME)
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      containers:
        # Only this container has the management cluster's token, and only the sidecars talk to the workload cluster.
        - name: driver
          image: $(IMAGE)
          args: [csi, controller, "--endpoint=unix:///csi/csi.sock", --cluster=$(CLUSTER), --namespace=$(NAMESPACE)]
          resources: &resources
            requests: {cpu: 5m, memory: 32Mi}
            limits: {memory: 512Mi}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        - name: provisioner
          image: $(SIDECARS)/csi-provisioner:v6.4.1
          args: [$(SIDECAR_FLAGS), --extra-create-metadata, --default-fstype=ext4]
          resources: *resources
          securityContext: *restricted
          volumeMounts: &sidecar-mounts
            - {name: socket, mountPath: /csi}
            - {name: workload, mountPath: /workload, readOnly: true}
        - name: attacher
          image: $(SIDECARS)/csi-attacher:v4.13.1
          args: [$(SIDECAR_FLAGS), --default-fstype=ext4]
          resources: *resources
          securityContext: *restricted
          volumeMounts: *sidecar-mounts
        - name: resizer
          image: $(SIDECARS)/csi-resizer:v2.3.1
          args: [$(SIDECAR_FLAGS), --handle-volume-inuse-error=false]
          resources: *resources
          securityContext: *restricted
          volumeMounts: *sidecar-mounts
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: workload, secret: {secretName: $(CLUSTER)-kubeconfig}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
