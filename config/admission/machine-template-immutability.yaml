# A policy and not a CRD rule, which could not let through the dry run with
# which the ClusterClass controller detects changes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: capi-libvirt-machine-template-immutability
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [infrastructure.cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [libvirtmachinetemplates]
        operations: [UPDATE]
  validations:
    - expression: >-
        object.spec.template.spec == oldObject.spec.template.spec ||
        (request.dryRun && has(object.metadata.annotations) &&
        'topology.cluster.x-k8s.io/dry-run' in object.metadata.annotations)
      message: >-
        spec.template.spec is immutable, since an edit would roll no machine. Create a
        LibvirtMachineTemplate under a new name, and point the MachineDeployment,
        KubeadmControlPlane or ClusterClass at it.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: capi-libvirt-machine-template-immutability
spec:
  policyName: capi-libvirt-machine-template-immutability
  validationActions: [Deny]
