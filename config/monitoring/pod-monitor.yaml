# For the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: capi-libvirt
  namespace: capi-libvirt-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: capi-libvirt
  podMetricsEndpoints:
    - port: metrics
