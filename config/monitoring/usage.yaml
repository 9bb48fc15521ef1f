# Prometheus rules that record what each namespace has used. usage.test.yaml tests them.
groups:
  - name: capi-libvirt-usage
    # Each sample stands for one minute, so the sum of a series over any time is the hours used in that time.
    interval: 1m
    rules:
      - record: tenant:capi_libvirt_vcpu_hours:1m
        expr: max by (tenant) (capi_libvirt_namespace_allocated{resource="cpu"}) / 60
      - record: tenant:capi_libvirt_memory_gib_hours:1m
        expr: max by (tenant) (capi_libvirt_namespace_allocated{resource="memory"}) / 2^30 / 60
      - record: tenant:capi_libvirt_storage_gib_hours:1m
        expr: max by (tenant) (capi_libvirt_namespace_allocated{resource="storage"}) / 2^30 / 60
