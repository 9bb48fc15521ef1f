# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a handover is quiet; two standbys, or no replica at all, are not
    interval: 1m
    input_series:
      - series: capi_libvirt_leader{pod="a"}
        values: 1x4 0x14 stale
      - series: capi_libvirt_leader{pod="b"}
        values: 0x5 1x3 0x4 1x4 stale
    alert_rule_test:
      - {eval_time: 6m, alertname: LibvirtNoLeader, exp_alerts: []}
      - {eval_time: 11m, alertname: LibvirtNoLeader, exp_alerts: []}
      - eval_time: 13m
        alertname: LibvirtNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of the libvirt provider is leading.
              runbook: docs/runbooks/LibvirtNoLeader.md
      - {eval_time: 17m, alertname: LibvirtNoLeader, exp_alerts: []}
      - eval_time: 24m
        alertname: LibvirtNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of the libvirt provider is leading.
              runbook: docs/runbooks/LibvirtNoLeader.md

  - name: a silent host, unless that is expected
    interval: 1m
    input_series:
      - series: capi_libvirt_host_up{host="a", zone="z", mode="Active"}
        values: 1 0x10
      - series: capi_libvirt_host_up{host="b", zone="z", mode="Maintenance"}
        values: 0x11
      - series: capi_libvirt_host_up{host="c", zone="z", mode="Lost"}
        values: 0x11
      - series: capi_libvirt_host_up{host="d", zone="z", mode="Active"}
        values: 1x11
    alert_rule_test:
      - {eval_time: 5m, alertname: LibvirtHostUnreachable, exp_alerts: []}
      - eval_time: 7m
        alertname: LibvirtHostUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, host: a, zone: z}
            exp_annotations:
              summary: The manager cannot reach a.
              runbook: docs/runbooks/LibvirtHostUnreachable.md

  - name: machines that go on waiting
    interval: 1m
    input_series:
      - series: capi_libvirt_machines_waiting{reason="InstanceTypeUnavailable"}
        values: 3x20
      - series: capi_libvirt_machines_waiting{reason="QuotaExceeded"}
        values: 1x5 0x15
    alert_rule_test:
      - {eval_time: 14m, alertname: LibvirtMachinesWaitingForRoom, exp_alerts: []}
      - eval_time: 16m
        alertname: LibvirtMachinesWaitingForRoom
        exp_alerts:
          - exp_labels: {severity: warning, reason: InstanceTypeUnavailable}
            exp_annotations:
              summary: "3 machines cannot be placed: InstanceTypeUnavailable."
              runbook: docs/runbooks/LibvirtMachinesWaitingForRoom.md

  - name: provisioning that outlasts a large download
    interval: 1m
    input_series:
      - series: capi_libvirt_oldest_provisioning_seconds
        values: 0+60x35 0x5
    alert_rule_test:
      - {eval_time: 30m, alertname: LibvirtProvisioningStuck, exp_alerts: []}
      - eval_time: 33m
        alertname: LibvirtProvisioningStuck
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A machine was placed over 30 minutes ago and does not run yet.
              runbook: docs/runbooks/LibvirtProvisioningStuck.md
      - {eval_time: 38m, alertname: LibvirtProvisioningStuck, exp_alerts: []}

  - name: a deletion that does not end
    interval: 1m
    input_series:
      - series: capi_libvirt_oldest_deletion_seconds
        values: 0+60x20
    alert_rule_test:
      - {eval_time: 15m, alertname: LibvirtDeletionStuck, exp_alerts: []}
      - eval_time: 18m
        alertname: LibvirtDeletionStuck
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A machine's deletion has taken over 15 minutes.
              runbook: docs/runbooks/LibvirtDeletionStuck.md

  - name: a migration that gets no further
    interval: 1m
    input_series:
      - series: capi_libvirt_longest_migration_stall_seconds
        values: 0+60x20
    alert_rule_test:
      - {eval_time: 15m, alertname: LibvirtMigrationStuck, exp_alerts: []}
      - eval_time: 18m
        alertname: LibvirtMigrationStuck
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A migration has got no further for over 15 minutes, and its guest may be paused.
              runbook: docs/runbooks/LibvirtMigrationStuck.md

  - name: a pool with under a tenth free
    interval: 1m
    input_series:
      - series: capi_libvirt_pool_capacity_bytes{host="a", pool="default"}
        values: 100x15
      - series: capi_libvirt_pool_available_bytes{host="a", pool="default"}
        values: 11x7 5x7
    alert_rule_test:
      - {eval_time: 12m, alertname: LibvirtPoolNearlyFull, exp_alerts: []}
      - eval_time: 14m
        alertname: LibvirtPoolNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, host: a, pool: default}
            exp_annotations:
              summary: Pool default on a has 5% free.
              runbook: docs/runbooks/LibvirtPoolNearlyFull.md
