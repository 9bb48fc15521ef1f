# The provider, installed by the Cluster API Operator. First give it the files that `make repository` wrote:
#   cd dist/infrastructure-libvirt/v0.1.0
#   kubectl create namespace capi-libvirt-system
#   kubectl -n capi-libvirt-system create configmap v0.1.0 \
#     --from-file=components=infrastructure-components.yaml --from-file=metadata=metadata.yaml
#   kubectl -n capi-libvirt-system label configmap v0.1.0 provider-components=libvirt
apiVersion: operator.cluster.x-k8s.io/v1alpha2
kind: InfrastructureProvider
metadata:
  name: libvirt
  namespace: capi-libvirt-system
spec:
  version: v0.1.0
  fetchConfig:
    selector:
      matchLabels: {provider-components: libvirt}
  manager:
    verbosity: 2
    maxConcurrentReconciles: 32
    leaderElection:
      leaderElect: true
      # The Operator's schema asks for all of these, and the manager keeps to its own Lease and times.
      leaseDuration: 15s
      renewDeadline: 10s
      retryPeriod: 2s
      resourceLock: leases
      resourceName: capi-libvirt-manager
      resourceNamespace: capi-libvirt-system
    metrics:
      # Over TLS, and only to those whom Kubernetes allows it.
      diagnosticsAddress: ":8080"
