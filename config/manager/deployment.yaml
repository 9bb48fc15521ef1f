apiVersion: apps/v1
kind: Deployment
metadata:
  name: capi-libvirt-controller-manager
  namespace: capi-libvirt-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: capi-libvirt
  template:
    metadata:
      labels:
        app.kubernetes.io/name: capi-libvirt
    spec:
      serviceAccountName: capi-libvirt-controller-manager
      securityContext:
        # The image names its user. OpenShift gives a Pod another, and refuses one that asks for its own.
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: capi-libvirt}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      containers:
        # clusterctl looks for this name.
        - name: manager
          # A placeholder, which `make release IMAGE=...` replaces.
          image: example.com/capi-libvirt:v0.1.0
          args: [manager, --leader-elect, "--health-addr=:9440", "--metrics-addr=:8080", --log-format=json]
          env:
            # glibc would keep up to eight heaps for each of the node's cores.
            - {name: MALLOC_ARENA_MAX, value: "2"}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: health, containerPort: 9440}
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
          # For about 1,000 machines: see docs/performance.md. No limit, since memory grows with the fleet.
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # ssh reads its key only from a file, which then never reaches a disk.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
