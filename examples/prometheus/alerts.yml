# Alerts on the metrics of `muster dashboard`. Fit the times and thresholds to your jobs.
groups:
  - name: muster
    rules:
      - alert: MusterDashboardDown
        expr: up{job="muster"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The dashboard cannot be scraped, so no job is watched"

      - alert: MusterStoreDown
        expr: muster_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The dashboard cannot read the store"

      # A job's record outlives it by days, so this fires only for a quarter of an hour.
      - alert: MusterJobFailed
        expr: >
          muster_job_state{state=~"failed|abandoned"} == 1
          unless min_over_time(muster_job_state[15m]) == 1
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_id }} is {{ $labels.state }}"

      - alert: MusterJobNotRunning
        expr: muster_job_state{state=~"pending|unreadable"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} has been {{ $labels.state }} for 10 minutes"

      - alert: MusterJobStalled
        expr: time() - muster_job_activity_start_time_seconds{kind=~"waiting|busy|idle|stopped"} > 600
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_id }} is stalled: rank {{ $labels.rank }} on {{ $labels.node }} is {{ $labels.kind }}"

      - alert: MusterStraggler
        expr: time() - muster_job_activity_start_time_seconds{kind="straggling"} > 900
        labels: {severity: warning}
        annotations:
          summary: "Rank {{ $labels.rank }} on {{ $labels.node }} slows job {{ $labels.job_id }}"

      - alert: MusterJobLosingTime
        expr: sum without (cause) (delta(muster_job_lost_seconds[1h])) > 600
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} lost over 10 minutes of the last hour to restarts"

      - alert: MusterNoRestartLeft
        expr: >
          muster_job_restarts > 0 and muster_job_restarts >= muster_job_max_restarts
          and ignoring (state) muster_job_state{state="running"} == 1
        labels: {severity: warning}
        annotations:
          summary: "The next worker that fails ends job {{ $labels.job_id }}"

      - alert: MusterNodeQuarantined
        expr: >
          muster_job_nodes{state="quarantined"} > 0
          and ignoring (state) muster_job_state{state=~"running|pending"} == 1
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} has a node in quarantine"
