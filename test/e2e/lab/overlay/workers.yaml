apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: any
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          imagePullPolicy: Never
          ignorePreflightErrors: [all]
        timeouts:
          discoverySeconds: 900
          kubeletHealthCheckSeconds: 900
          kubernetesAPICallSeconds: 300
          tlsBootstrapSeconds: 900
