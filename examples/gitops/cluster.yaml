# From `clusterctl generate cluster`, with no flavor.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: demo
  namespace: team-a
spec:
  clusterNetwork:
    pods:
      cidrBlocks:
      - 10.244.0.0/16
    services:
      cidrBlocks:
      - 10.96.0.0/12
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: demo-control-plane
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: LibvirtCluster
    name: demo
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtCluster
metadata:
  name: demo
  namespace: team-a
spec:
  controlPlaneEndpoint:
    host: 192.0.2.10
    port: 6443
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: demo-control-plane
  namespace: team-a
spec:
  kubeadmConfigSpec:
    files:
    - content: |
        apiVersion: v1
        kind: Pod
        metadata:
          name: kube-vip
          namespace: kube-system
        spec:
          hostNetwork: true
          priorityClassName: system-node-critical
          # kube-vip calls the local API server by this name.
          hostAliases:
            - ip: 127.0.0.1
              hostnames: [kubernetes]
          containers:
            - name: kube-vip
              image: ghcr.io/kube-vip/kube-vip:v1.2.3
              args: [manager]
              env:
                - {name: address, value: "{{ ds.meta_data.control_plane_endpoint_host }}"}
                - {name: port, value: "6443"}
                - {name: cp_enable, value: "true"}
                - {name: cp_namespace, value: kube-system}
                - {name: vip_arp, value: "true"}
                - {name: vip_leaderelection, value: "true"}
                - {name: vip_leaseduration, value: "15"}
                - {name: vip_renewdeadline, value: "10"}
                - {name: vip_retryperiod, value: "2"}
              securityContext:
                capabilities:
                  add: [NET_ADMIN, NET_RAW]
              volumeMounts:
                - {name: kubeconfig, mountPath: /etc/kubernetes/admin.conf, readOnly: true}
          volumes:
            - name: kubeconfig
              hostPath:
                path: /etc/kubernetes/admin.conf
                type: File
      owner: root:root
      path: /etc/kubernetes/manifests/kube-vip.yaml
      permissions: "0600"
    initConfiguration:
      nodeRegistration:
        kubeletExtraArgs:
        - name: provider-id
          value: '{{ ds.meta_data.provider_id }}'
        - name: node-labels
          value: topology.kubernetes.io/zone={{ ds.meta_data.zone }}
        name: '{{ ds.meta_data.local_hostname }}'
    joinConfiguration:
      nodeRegistration:
        kubeletExtraArgs:
        - name: provider-id
          value: '{{ ds.meta_data.provider_id }}'
        - name: node-labels
          value: topology.kubernetes.io/zone={{ ds.meta_data.zone }}
        name: '{{ ds.meta_data.local_hostname }}'
    postKubeadmCommands:
    - 'if [ -f /run/kubeadm/kubeadm.yaml ]; then sed -i ''s#path: /etc/kubernetes/super-admin.conf#path:
      /etc/kubernetes/admin.conf#'' /etc/kubernetes/manifests/kube-vip.yaml; fi'
    - if test -f /run/cluster-api/bootstrap-success.complete; then echo kubeadm has
      succeeded; else echo kubeadm has not succeeded; exit 1; fi
    preKubeadmCommands:
    - 'if [ -f /run/kubeadm/kubeadm.yaml ]; then sed -i ''s#path: /etc/kubernetes/admin.conf#path:
      /etc/kubernetes/super-admin.conf#'' /etc/kubernetes/manifests/kube-vip.yaml;
      fi'
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LibvirtMachineTemplate
        name: demo-control-plane
  replicas: 3
  version: v1.34.3
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtMachineTemplate
metadata:
  name: demo-control-plane
  namespace: team-a
spec:
  template:
    spec:
      image: k8s-1.34
      instanceType: kvm.small
      interfaces:
      - name: eth0
        network: default
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: demo-md-0
  namespace: team-a
spec:
  clusterName: demo
  replicas: 2
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: demo
      cluster.x-k8s.io/deployment-name: demo-md-0
  template:
    metadata:
      labels:
        cluster.x-k8s.io/cluster-name: demo
        cluster.x-k8s.io/deployment-name: demo-md-0
    spec:
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: demo-md-0
      clusterName: demo
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LibvirtMachineTemplate
        name: demo-md-0
      version: v1.34.3
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: demo-md-0
  namespace: team-a
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs:
          - name: provider-id
            value: '{{ ds.meta_data.provider_id }}'
          - name: node-labels
            value: topology.kubernetes.io/zone={{ ds.meta_data.zone }}
          name: '{{ ds.meta_data.local_hostname }}'
      postKubeadmCommands:
      - if test -f /run/cluster-api/bootstrap-success.complete; then echo kubeadm has
        succeeded; else echo kubeadm has not succeeded; exit 1; fi
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtMachineTemplate
metadata:
  name: demo-md-0
  namespace: team-a
spec:
  template:
    spec:
      image: k8s-1.34
      instanceType: kvm.small
      interfaces:
      - name: eth0
        network: default
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: demo
  namespace: team-a
spec:
  checks:
    nodeStartupTimeoutSeconds: 3600
    unhealthyNodeConditions:
    - status: Unknown
      timeoutSeconds: 300
      type: Ready
  clusterName: demo
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: demo
