# promtool test rules usage.test.yaml
rule_files: [usage.yaml]
evaluation_interval: 1m
tests:
  - name: half an hour of 30 vCPUs is 15 hours, though two replicas overlap at a handover
    interval: 1m
    input_series:
      - series: capi_libvirt_namespace_allocated{pod="a", tenant="team", resource="cpu"}
        values: 30x19 stale
      - series: capi_libvirt_namespace_allocated{pod="b", tenant="team", resource="cpu"}
        values: _x15 30x14 stale
      - series: capi_libvirt_namespace_allocated{pod="a", tenant="team", resource="memory"}
        values: 64424509440x29 stale
      - series: capi_libvirt_namespace_allocated{pod="a", tenant="team", resource="storage"}
        values: 128849018880x29 stale
    promql_expr_test:
      - expr: sum_over_time(tenant:capi_libvirt_vcpu_hours:1m[2h])
        eval_time: 1h
        exp_samples: [{labels: '{tenant="team"}', value: 15}]
      - expr: sum_over_time(tenant:capi_libvirt_memory_gib_hours:1m[2h])
        eval_time: 1h
        exp_samples: [{labels: '{tenant="team"}', value: 30}]
      - expr: sum_over_time(tenant:capi_libvirt_storage_gib_hours:1m[2h])
        eval_time: 1h
        exp_samples: [{labels: '{tenant="team"}', value: 60}]
