apiVersion: apps/v1
kind: Deployment
metadata:
  name: demo-autoscaler
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: demo-autoscaler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: demo-autoscaler}
    spec:
      serviceAccountName: demo-autoscaler
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: autoscaler
          # Of the workload cluster's minor version, but 1.35.2 at least. Earlier ones ignore a template's
          # nodeInfo, and cannot read our templates if another provider's version is the group's preferred one.
          image: registry.k8s.io/autoscaling/cluster-autoscaler:v1.35.2
          command:
            - /cluster-autoscaler
            - --cloud-provider=clusterapi
            # The workload cluster through this file, and the management cluster as the ServiceAccount.
            - --kubeconfig=/workload/value
            - --clusterapi-cloud-config-authoritative
            - --node-group-auto-discovery=clusterapi:namespace=team-a,clusterName=demo
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: workload, mountPath: /workload, readOnly: true}
      volumes:
        - name: workload
          secret: {secretName: demo-kubeconfig}
