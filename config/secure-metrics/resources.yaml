apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: capi-libvirt-metrics, namespace: capi-libvirt-system}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: capi-libvirt-metrics, namespace: capi-libvirt-system}
spec:
  secretName: capi-libvirt-metrics
  dnsNames: [capi-libvirt-metrics]
  issuerRef: {name: capi-libvirt-metrics}
---
# Bind this to the scraper's ServiceAccount.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: capi-libvirt-system-metrics-reader}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
