# cluster-autoscaler in the management cluster, for the Cluster `demo` in the namespace `team-a`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: team-a
resources:
  - deployment.yaml
  - rbac.yaml
