# A volume's binding says what it takes of the pool and the quota, and which copy has its data. So the manager believes
# it, and only those who may write the volume's status can set it, or remove the finalizer that guards its files.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: capi-libvirt-volume-binding
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [infrastructure.cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [libvirtvolumes]
        operations: [CREATE, UPDATE]
  variables:
    - name: isTrusted
      expression: >-
        authorizer.group('infrastructure.cluster.x-k8s.io').resource('libvirtvolumes').subresource('status')
        .namespace(request.namespace).check('patch').allowed()
    - name: finalizer
      expression: "'libvirt.infrastructure.cluster.x-k8s.io/finalizer'"
  validations:
    - expression: >-
        (oldObject == null ? !has(object.spec.binding) : object.spec.?binding == oldObject.spec.?binding) ||
        variables.isTrusted
      message: spec.binding is the controller's to write
      reason: Forbidden
    - expression: >-
        oldObject == null || !has(oldObject.spec.binding) ||
        variables.finalizer in object.metadata.?finalizers.orValue([]) || variables.isTrusted
      message: metadata.finalizers must keep the provider's finalizer, which the controller removes with the data
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: capi-libvirt-volume-binding
spec:
  policyName: capi-libvirt-volume-binding
  validationActions: [Deny]
