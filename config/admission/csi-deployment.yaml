# RBAC cannot limit the names that the manager creates. This keeps its right to deploy CSI drivers from being a right to
# run a Pod under any account, or with access to its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: capi-libvirt-csi-deployment
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: ["*"], resources: [deployments], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: ["*"], resources: [serviceaccounts], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: ["*"], resources: [rolebindings], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: by-the-manager
      expression: request.userInfo.username.endsWith(':capi-libvirt-controller-manager')
  variables:
    - name: name
      expression: "(object == null ? oldObject : object).metadata.name"
    - name: pod
      expression: object.spec.template.spec
  validations:
    - expression: variables.name.endsWith('-libvirt-csi')
      message: the manager may change only the objects of a CSI driver
    - expression: >-
        object == null || object.kind != 'RoleBinding' || object.roleRef.name == 'capi-libvirt-system-csi'
      message: the manager may bind only the CSI driver's role
    - expression: >-
        object == null || object.kind != 'Deployment' || (
        variables.pod.serviceAccountName == variables.name &&
        !has(variables.pod.initContainers) && !has(variables.pod.hostNetwork) &&
        !has(variables.pod.hostPID) && !has(variables.pod.hostIPC) &&
        variables.pod.volumes.all(each, has(each.emptyDir) || has(each.secret) || has(each.projected)) &&
        variables.pod.containers.all(each, !each.securityContext.allowPrivilegeEscalation &&
        !has(each.securityContext.capabilities.add)))
      message: a CSI driver's Pod runs under its own account, and without privileges
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: capi-libvirt-csi-deployment
spec:
  policyName: capi-libvirt-csi-deployment
  validationActions: [Deny]
