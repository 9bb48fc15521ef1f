apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtImage
metadata:
  name: uploaded
spec:
  source:
    volume:
      name: capi-image-original-aff1a1ef70c5f6336ce601b2a1c8c5b9
      storagePool: default
  volumeChecksum: sha256:30e14955ebf1352266dc2ff8067e68104607e750abb9d3b36582b8af909fcb58
  distribution: Prefetch
