# Each test has a healthy series beside the one that must fire.
rule_files: [alerts.yml]
tests:
  - name: hosts
    interval: 1m
    input_series:
      - {series: 'safetimer_up{instance="good"}', values: 1x40}
      - {series: 'safetimer_up{instance="bad"}', values: 0x40}
      - {series: 'safetimer_host_fenced{instance="good"}', values: 0x40}
      - {series: 'safetimer_host_fenced{instance="bad"}', values: 1x40}
      - {series: 'safetimer_barriers_working{instance="good"}', values: 1x40}
      - {series: 'safetimer_barriers_working{instance="bad"}', values: 0x40}
      - {series: 'safetimer_role_cut_off{instance="good", role="web"}', values: 0x40}
      - {series: 'safetimer_role_cut_off{instance="bad", role="web"}', values: 1x40}
      - {series: 'safetimer_realtime{instance="good"}', values: 1x40}
      - {series: 'safetimer_realtime{instance="bad"}', values: 0x40}
      - {series: 'safetimer_watchers_hearing{instance="good"}', values: 3x40}
      - {series: 'safetimer_watchers_hearing{instance="bad"}', values: 2x40}
      - {series: 'safetimer_watchers{instance="good"}', values: 3x40}
      - {series: 'safetimer_watchers{instance="bad"}', values: 3x40}
    alert_rule_test:
      - alertname: SafeTimerAgentDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: The agent does not answer, so this host's members are muted.
      - alertname: SafeTimerCutOff
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, role: web, severity: warning}
            exp_annotations:
              summary: This host gets no answers on the network of web's address.
      - alertname: SafeTimerHostFenced
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: This host is muted until `safetimer unfence`.
      - alertname: SafeTimerCannotProveSilence
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: This watcher's barriers fail, so a crashed host would stay suspect.
      - alertname: SafeTimerNotRealTime
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The agent is not real-time, so load can fence this host's members needlessly.
      - alertname: SafeTimerWatcherLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Not every watcher hears this host. Without a majority, its members are muted.
  - name: roles
    interval: 1m
    input_series:
      - {series: 'safetimer_role_vacant{instance="a", role="good"}', values: 1x20}
      - {series: 'safetimer_role_vacant{instance="b", role="good"}', values: 0x20}
      - {series: 'safetimer_role_vacant{instance="a", role="bad"}', values: 1x20}
      - {series: 'safetimer_role_vacant{instance="b", role="bad"}', values: 1x20}
      - {series: 'safetimer_role_held{instance="a", role="good"}', values: 1x15 0x5}
      - {series: 'safetimer_role_held{instance="b", role="good"}', values: 0x14 1x6}
      - {series: 'safetimer_role_held{instance="a", role="bad"}', values: 1x20}
      - {series: 'safetimer_role_held{instance="b", role="bad"}', values: 1x20}
      - {series: 'safetimer_role_standbys{instance="a", role="good"}', values: 0x20}
      - {series: 'safetimer_role_standbys{instance="b", role="good"}', values: 1x20}
      - {series: 'safetimer_role_standbys{instance="a", role="bad"}', values: 0x20}
      - {series: 'safetimer_role_standbys{instance="b", role="bad"}', values: 0x20}
    alert_rule_test:
      - alertname: SafeTimerRoleVacant
        eval_time: 15m
        exp_alerts:
          - exp_labels: {role: bad, severity: critical}
            exp_annotations:
              summary: No host holds the role bad.
      - alertname: SafeTimerTwoHolders
        eval_time: 15m
        exp_alerts:
          - exp_labels: {role: bad, severity: critical}
            exp_annotations:
              summary: Two hosts hold the role bad. Under `sent`, look for a partition.
      - alertname: SafeTimerNoStandby
        eval_time: 15m
        exp_alerts:
          - exp_labels: {role: bad, severity: warning}
            exp_annotations:
              summary: The role bad has nowhere to fail over to.
  - name: failovers
    interval: 1m
    input_series:
      - {series: 'safetimer_role_last_failover_timestamp_seconds{instance="a", role="good"}', values: 0x90}
      - {series: 'safetimer_role_last_failover_timestamp_seconds{instance="a", role="bad"}', values: 0x19 1200x70}
      - {series: 'safetimer_role_can_fail_over{instance="a", role="good"}', values: 0x90}
      - {series: 'safetimer_role_can_fail_over{instance="b", role="good"}', values: 1x90}
      - {series: 'safetimer_role_can_fail_over{instance="a", role="bad"}', values: 0x90}
      - {series: 'safetimer_role_can_fail_over{instance="a", role="paused"}', values: 0x90}
      - {series: 'safetimer_role_paused{instance="a", role="bad"}', values: 0x90}
      - {series: 'safetimer_role_paused{instance="a", role="paused"}', values: 1x90}
      - {series: 'safetimer_watcher_able{instance="good"}', values: 1x90}
      - {series: 'safetimer_watcher_able{instance="bad"}', values: 0x90}
      - {series: 'safetimer_crashes_total{instance="good"}', values: 3x90}
      - {series: 'safetimer_crashes_total{instance="bad"}', values: 0x19 1x70}
      - {series: 'safetimer_members_muted{instance="good"}', values: 0x90}
      - {series: 'safetimer_members_muted{instance="bad"}', values: 1x90}
    alert_rule_test:
      - alertname: SafeTimerFailover
        eval_time: 25m
        exp_alerts:
          - exp_labels: {role: bad, severity: warning}
            exp_annotations:
              summary: The role bad has lost its holder. `safetimer history` says why.
      - {alertname: SafeTimerFailover, eval_time: 40m}
      - alertname: SafeTimerCannotFailOver
        eval_time: 25m
        exp_alerts:
          - exp_labels: {role: bad, severity: warning}
            exp_annotations:
              summary: The role bad could not fail over now. `safetimer status` says why.
      - alertname: SafeTimerLongPause
        eval_time: 70m
        exp_alerts:
          - exp_labels: {role: paused, severity: warning}
            exp_annotations:
              summary: The role paused is still paused, so no failed check moves it.
      - alertname: SafeTimerWatcherUnable
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: This watcher could not help a standby to take a role. Look at its disk.
      - alertname: SafeTimerServiceCrashed
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The service of a member of this host crashed, or exited with an error.
      - alertname: SafeTimerMemberStillMuted
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: A member of this host is muted, and waits for its network or its watchers.
  - name: changes
    interval: 1m
    input_series:
      - {series: 'safetimer_quorum_forced{job="good"}', values: 0x60}
      - {series: 'safetimer_quorum_forced{job="bad"}', values: 1x60}
      - {series: 'safetimer_change_pending{job="good"}', values: 0x35 1x25}
      - {series: 'safetimer_change_pending{job="bad"}', values: 1x60}
      - {series: 'safetimer_paths_down{instance="good"}', values: 0x60}
      - {series: 'safetimer_paths_down{instance="bad"}', values: 2x60}
    alert_rule_test:
      - alertname: SafeTimerQuorumForced
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: One watcher serves without a majority. Start the others one at a time.
      - alertname: SafeTimerChangeStuck
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: A change of the timeout or the watchers is half done. `safetimer status` says whom it waits for.
      - alertname: SafeTimerPathDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: This host hears nothing from an address of another. `safetimer status` names it.
  - name: leases
    interval: 1m
    input_series:
      - {series: 'safetimer_lease_slack_used_ratio_count{instance="good"}', values: 0+900x40}
      - {series: 'safetimer_lease_slack_used_ratio_bucket{instance="good", le="0.75"}', values: 0+900x40}
      - {series: 'safetimer_lease_slack_used_ratio_count{instance="bad"}', values: 0+900x40}
      - {series: 'safetimer_lease_slack_used_ratio_bucket{instance="bad", le="0.75"}', values: 0+900x9 8999+900x30}
      - {series: 'safetimer_slack_seconds', values: 0.096x40}
      - {series: 'safetimer_heartbeat_delay_seconds_bucket{layer="sending", le="0.01"}', values: 0+900x40}
      - {series: 'safetimer_heartbeat_delay_seconds_bucket{layer="sending", le="0.05"}', values: 0+900x40}
      - {series: 'safetimer_heartbeat_delay_seconds_bucket{layer="sending", le="+Inf"}', values: 0+900x40}
      - {series: 'safetimer_heartbeat_delay_seconds_bucket{layer="waking", le="0.01"}', values: 0+800x40}
      - {series: 'safetimer_heartbeat_delay_seconds_bucket{layer="waking", le="0.05"}', values: 0+900x40}
      - {series: 'safetimer_heartbeat_delay_seconds_bucket{layer="waking", le="+Inf"}', values: 0+900x40}
      - {series: 'safetimer_verdicts_total{verdict="dead", cause="handed-over"}', values: 0x9 1x30}
      - {series: 'safetimer_verdicts_total{verdict="dead", cause="agent-late"}', values: 0x9 1x30}
      - {series: 'safetimer_verdicts_total{verdict="suspect", cause="muted"}', values: 0x9 1x30}
    alert_rule_test:
      - alertname: SafeTimerSlackLow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: A heartbeat used over three quarters of its slack. Calm this host, or raise the timeout.
      - alertname: SafeTimerHeartbeatsSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {layer: waking, severity: warning}
            exp_annotations:
              summary: One heartbeat in a hundred loses a quarter of its slack in waking.
      - alertname: SafeTimerMemberFenced
        eval_time: 15m
        exp_alerts:
          - exp_labels: {cause: agent-late, severity: warning}
            exp_annotations:
              summary: A member was fenced, with the cause agent-late.
      - alertname: SafeTimerMemberMuted
        eval_time: 15m
        exp_alerts:
          - exp_labels: {verdict: suspect, cause: muted, severity: warning}
            exp_annotations:
              summary: A member of this host was muted, because its lease lapsed.
      - {alertname: SafeTimerSlackLow, eval_time: 30m}
      - {alertname: SafeTimerMemberFenced, eval_time: 30m}
