# All that a team needs: TEAM=team-a clusterctl generate yaml --from tenant.yaml | kubectl apply -f -
# ${TEAM_GATEWAY:=""} is needed only with addresses.
apiVersion: v1
kind: Namespace
metadata:
  name: "${TEAM}"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: capi-libvirt-tenant
  namespace: "${TEAM}"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-libvirt-system-tenant}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "${TEAM_GROUP:=${TEAM}}"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "capi-libvirt-catalog-${TEAM}"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-libvirt-system-catalog-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "${TEAM_GROUP:=${TEAM}}"}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtQuota
metadata:
  name: team
  namespace: "${TEAM}"
spec:
  hard:
    machines: ${TEAM_MACHINES:=20}
    cpu: ${TEAM_CPU:=64}
    memory: ${TEAM_MEMORY:=128Gi}
    storage: ${TEAM_STORAGE:=1Ti}
---
  option-team-pool
---
# Cluster API lets a Cluster use the class of any namespace, and copies that class's templates to it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: capi-libvirt-readable-classes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [clusters], operations: [CREATE, UPDATE]}
  variables:
    - name: classNamespace
      expression: object.?spec.?topology.?classRef[?'namespace'].orValue(request.namespace)
  validations:
    - expression: >-
        variables.classNamespace == request.namespace ||
        authorizer.group('cluster.x-k8s.io').resource('clusterclasses').namespace(variables.classNamespace).check('get').allowed()
      message: spec.topology.classRef.namespace names a namespace whose ClusterClasses you may not read
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "capi-libvirt-readable-classes-${TEAM}"
spec:
  policyName: capi-libvirt-readable-classes
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "${TEAM}"}
---
