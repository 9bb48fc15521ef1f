# Only the provider's writes, so that a test can count them by lines.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    users: ["system:serviceaccount:capi-libvirt-system:capi-libvirt-controller-manager"]
    verbs: [create, update, patch, delete, deletecollection]
