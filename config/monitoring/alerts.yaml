# Prometheus rules. Each `runbook` is a page in this repository, and alerts.test.yaml tests each rule.
groups:
  - name: capi-libvirt
    rules:
      - alert: LibvirtNoLeader
        expr: absent(capi_libvirt_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of the libvirt provider is leading.
          runbook: docs/runbooks/LibvirtNoLeader.md

      - alert: LibvirtHostUnreachable
        expr: max by (host, zone) (capi_libvirt_host_up{mode!~"Maintenance|Lost"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The manager cannot reach {{ $labels.host }}.
          runbook: docs/runbooks/LibvirtHostUnreachable.md

      - alert: LibvirtMachinesWaitingForRoom
        expr: max by (reason) (capi_libvirt_machines_waiting) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} machines cannot be placed: {{ $labels.reason }}."
          runbook: docs/runbooks/LibvirtMachinesWaitingForRoom.md

      - alert: LibvirtProvisioningStuck
        expr: max(capi_libvirt_oldest_provisioning_seconds) > 1800
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A machine was placed over 30 minutes ago and does not run yet.
          runbook: docs/runbooks/LibvirtProvisioningStuck.md

      - alert: LibvirtDeletionStuck
        expr: max(capi_libvirt_oldest_deletion_seconds) > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A machine's deletion has taken over 15 minutes.
          runbook: docs/runbooks/LibvirtDeletionStuck.md

      - alert: LibvirtMigrationStuck
        expr: max(capi_libvirt_longest_migration_stall_seconds) > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A migration has got no further for over 15 minutes, and its guest may be paused.
          runbook: docs/runbooks/LibvirtMigrationStuck.md

      - alert: LibvirtPoolNearlyFull
        expr: min by (host, pool) (capi_libvirt_pool_available_bytes / capi_libvirt_pool_capacity_bytes) < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.host }} has {{ $value | humanizePercentage }} free.
          runbook: docs/runbooks/LibvirtPoolNearlyFull.md
