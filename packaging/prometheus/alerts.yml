# These take one cluster to be one Prometheus job. docs/guide/runbook.md says what to do about each.
groups:
  - name: safetimer
    rules:
      - alert: SafeTimerAgentDown
        expr: safetimer_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The agent does not answer, so this host's members are muted.

      - alert: SafeTimerRoleVacant
        expr: min by (job, role) (safetimer_role_vacant) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No host holds the role {{ $labels.role }}.

      - alert: SafeTimerTwoHolders
        expr: sum by (job, role) (safetimer_role_held) > 1
        # Hosts are scraped at different moments, so one failover can look like two holders.
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Two hosts hold the role {{ $labels.role }}. Under `sent`, look for a partition.

      - alert: SafeTimerHostFenced
        expr: safetimer_host_fenced == 1
        labels: {severity: critical}
        annotations:
          summary: This host is muted until `safetimer unfence`.

      - alert: SafeTimerFailover
        expr: time() - max by (job, role) (safetimer_role_last_failover_timestamp_seconds) < 900
        labels: {severity: warning}
        annotations:
          summary: The role {{ $labels.role }} has lost its holder. `safetimer history` says why.

      - alert: SafeTimerCannotFailOver
        # A host that is cut off cannot tell, so it is enough that one says it could.
        expr: >
          max by (job, role) (safetimer_role_can_fail_over) == 0
          unless max by (job, role) (safetimer_role_paused) == 1
          unless min by (job, role) (safetimer_role_vacant) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The role {{ $labels.role }} could not fail over now. `safetimer status` says why.

      - alert: SafeTimerQuorumForced
        expr: max by (job) (safetimer_quorum_forced) == 1
        labels: {severity: critical}
        annotations:
          summary: One watcher serves without a majority. Start the others one at a time.

      - alert: SafeTimerChangeStuck
        expr: max by (job) (safetimer_change_pending) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A change of the timeout or the watchers is half done. `safetimer status` says whom it waits for.

      - alert: SafeTimerPathDown
        expr: safetimer_paths_down > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: This host hears nothing from an address of another. `safetimer status` names it.

      - alert: SafeTimerLongPause
        expr: max by (job, role) (safetimer_role_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The role {{ $labels.role }} is still paused, so no failed check moves it.

      - alert: SafeTimerWatcherUnable
        expr: safetimer_watcher_able == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: This watcher could not help a standby to take a role. Look at its disk.

      - alert: SafeTimerServiceCrashed
        expr: increase(safetimer_crashes_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The service of a member of this host crashed, or exited with an error.

      - alert: SafeTimerMemberStillMuted
        expr: safetimer_members_muted > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A member of this host is muted, and waits for its network or its watchers.

      - alert: SafeTimerNoStandby
        expr: max by (job, role) (safetimer_role_standbys) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The role {{ $labels.role }} has nowhere to fail over to.

      - alert: SafeTimerWatcherLost
        expr: safetimer_watchers_hearing < safetimer_watchers
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Not every watcher hears this host. Without a majority, its members are muted.

      - alert: SafeTimerCutOff
        expr: safetimer_role_cut_off == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: This host gets no answers on the network of {{ $labels.role }}'s address.

      - alert: SafeTimerCannotProveSilence
        expr: safetimer_barriers_working == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: This watcher's barriers fail, so a crashed host would stay suspect.

      - alert: SafeTimerSlackLow
        expr: >
          increase(safetimer_lease_slack_used_ratio_count[15m]) > ignoring (le)
          increase(safetimer_lease_slack_used_ratio_bucket{le="0.75"}[15m])
        labels: {severity: warning}
        annotations:
          summary: A heartbeat used over three quarters of its slack. Calm this host, or raise the timeout.

      - alert: SafeTimerHeartbeatsSlow
        expr: >
          histogram_quantile(0.99, rate(safetimer_heartbeat_delay_seconds_bucket[15m]))
          > ignoring (layer) group_left safetimer_slack_seconds / 4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One heartbeat in a hundred loses a quarter of its slack in {{ $labels.layer }}.

      - alert: SafeTimerMemberFenced
        expr: >
          max by (job, cause) (increase(safetimer_verdicts_total{verdict="dead",
          cause!~"exited|left|handed-over|released|agent-stopped"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A member was fenced, with the cause {{ $labels.cause }}.

      - alert: SafeTimerMemberMuted
        expr: increase(safetimer_verdicts_total{verdict="suspect", cause="muted"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A member of this host was muted, because its lease lapsed.

      - alert: SafeTimerNotRealTime
        expr: safetimer_realtime == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent is not real-time, so load can fence this host's members needlessly.
