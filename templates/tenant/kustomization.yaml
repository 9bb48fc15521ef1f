# The ClusterClass, in a team's namespace. It is the second half of tenant.yaml, and team.yaml is the first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ${TEAM}
resources:
  - ../classes/libvirt
