# A Cluster of the ClusterClass in ../classes/libvirt. It needs CLUSTER_TOPOLOGY=true at `clusterctl init`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cluster-template.yaml
patches:
  - target: {kind: "Libvirt.*|Kubeadm.*|Machine.*"}
    patch: |
      $patch: delete
      kind: any
      metadata: {name: any}
  - target: {kind: Cluster}
    patch: |
      - {op: remove, path: /spec/infrastructureRef}
      - {op: remove, path: /spec/controlPlaneRef}
      - op: add
        path: /spec/controlPlaneEndpoint
        value: {host: "${CONTROL_PLANE_ENDPOINT_HOST}", port: 6443}
      - op: add
        path: /spec/topology
        value:
          classRef: {name: libvirt}
          version: ${KUBERNETES_VERSION}
          controlPlane:
            replicas: ${CONTROL_PLANE_MACHINE_COUNT}
          workers:
            machineDeployments:
              - {class: worker, name: md-0, replicas: "${WORKER_MACHINE_COUNT}"}
          variables:
            - {name: image, value: "${LIBVIRT_IMAGE}"}
            - {name: controlPlaneInstanceType, value: "${LIBVIRT_CONTROL_PLANE_INSTANCE_TYPE:=kvm.small}"}
            - {name: workerInstanceType, value: "${LIBVIRT_WORKER_INSTANCE_TYPE:=kvm.small}"}
            - {name: network, value: "${LIBVIRT_NETWORK:=default}"}
            - option-class-ssh-keys
            - option-class-ssh-user
            - option-class-ntp-servers
            - option-class-control-plane-disk-size
            - option-class-worker-disk-size
            - option-class-etcd-disk-size
            - option-class-ip-pool
            - option-class-nameservers
            - option-class-proxy
            - option-class-no-proxy
            - option-class-trusted-cas
            - option-class-registry-mirror
            - option-class-cni-url
            - option-class-csi-driver
            - option-class-service-ip-pool
