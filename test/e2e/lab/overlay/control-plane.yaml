apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: any
  annotations:
    controlplane.cluster.x-k8s.io/skip-coredns: ""
    controlplane.cluster.x-k8s.io/skip-kube-proxy: ""
spec:
  kubeadmConfigSpec:
    clusterConfiguration:
      imageRepository: lab.invalid
      # RSA keys take minutes to make under emulation.
      encryptionAlgorithm: ECDSA-P256
      # The rest spares emulated CPU. One thread each avoids Go's spinning, and
      # plain HTTP on loopback avoids some 200 TLS handshakes with etcd.
      etcd:
        local:
          extraEnvs: [{name: GOMAXPROCS, value: "1"}]
          extraArgs:
            - {name: listen-client-urls, value: "https://127.0.0.1:2379,http://127.0.0.1:2382"}
            - {name: log-level, value: error}
            - {name: unsafe-no-fsync, value: "true"}
            - {name: heartbeat-interval, value: "1000"}
            - {name: election-timeout, value: "10000"}
      apiServer:
        extraEnvs: [{name: GOMAXPROCS, value: "1"}]
        extraArgs:
          - {name: etcd-servers, value: "http://127.0.0.1:2382"}
          - {name: watch-cache, value: "false"}
          - {name: enable-priority-and-fairness, value: "false"}
      # A starved guest would lose its leases and restart these two.
      controllerManager:
        extraEnvs: [{name: GOMAXPROCS, value: "1"}]
        extraArgs:
          - {name: leader-elect, value: "false"}
          - {name: node-monitor-grace-period, value: 5m}
          - name: controllers
            value: bootstrapsigner,csrapproving,csrsigning,nodelifecycle,root-ca-cert-publisher,serviceaccount
      scheduler:
        extraEnvs: [{name: GOMAXPROCS, value: "1"}]
        extraArgs: [{name: leader-elect, value: "false"}]
    initConfiguration:
      skipPhases: [preflight, addon/coredns, addon/kube-proxy]
      nodeRegistration:
        imagePullPolicy: Never
      timeouts:
        controlPlaneComponentHealthCheckSeconds: 900
        kubeletHealthCheckSeconds: 900
        kubernetesAPICallSeconds: 300
    joinConfiguration:
      nodeRegistration:
        imagePullPolicy: Never
        ignorePreflightErrors: [all]
      # Cluster API wants the first of these to equal initConfiguration's.
      timeouts:
        controlPlaneComponentHealthCheckSeconds: 900
        kubeletHealthCheckSeconds: 900
        kubernetesAPICallSeconds: 300
