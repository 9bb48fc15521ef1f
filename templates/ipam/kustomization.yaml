# The default template, with every address from InClusterIPPools.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cluster-template.yaml
components:
  - ../options
patches:
  - target: {kind: LibvirtCluster}
    patch: |
      - op: remove
        path: /spec/controlPlaneEndpoint
      - op: add
        path: /spec/controlPlaneEndpointFromPool
        value: {apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool, name: "${ENDPOINT_IP_POOL}"}
  - target: {kind: LibvirtMachineTemplate}
    patch: |
      - op: add
        path: /spec/template/spec/interfaces/0/addressesFromPools
        value: [{apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool, name: "${NODE_IP_POOL}"}]
      - op: add
        path: /spec/template/spec/interfaces/0/nameservers
        value: ["${NAMESERVER}"]
