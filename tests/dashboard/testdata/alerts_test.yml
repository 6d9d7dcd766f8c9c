# For `promtool test rules`. The job "well" and the old failure must raise nothing.
rule_files:
  - ../../../examples/prometheus/alerts.yml

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="muster"}', values: 1x19 0x20}
      - {series: 'muster_store_up', values: 1x19 0x20}
      - {series: 'muster_job_state{job_id="new",state="failed"}', values: 0x24 1x20}
      - {series: 'muster_job_state{job_id="old",state="failed"}', values: 1x40}
      - {series: 'muster_job_state{job_id="short",state="pending"}', values: 1x40}
      - {series: 'muster_job_state{job_id="ill",state="running"}', values: 1x40}
      - {series: 'muster_job_state{job_id="well",state="running"}', values: 1x40}
      - {series: 'muster_job_activity_start_time_seconds{job_id="ill",kind="idle"}', values: 60x40}
      - {series: 'muster_job_activity_start_time_seconds{job_id="ill",kind="straggling"}', values: 60x40}
      - {series: 'muster_job_activity_start_time_seconds{job_id="well",kind="busy"}', values: 0+60x40}
      - {series: 'muster_job_lost_seconds{job_id="ill",cause="hang"}', values: 0+30x40}
      - {series: 'muster_job_lost_seconds{job_id="well",cause="hang"}', values: 900x40}
      - {series: 'muster_job_restarts{job_id="ill"}', values: 0x9 3x30}
      - {series: 'muster_job_restarts{job_id="old"}', values: 3x40}
      - {series: 'muster_job_restarts{job_id="well"}', values: 2x40}
      - {series: 'muster_job_max_restarts{job_id="ill"}', values: 3x40}
      - {series: 'muster_job_max_restarts{job_id="old"}', values: 3x40}
      - {series: 'muster_job_max_restarts{job_id="well"}', values: 3x40}
      - {series: 'muster_job_nodes{job_id="ill",state="quarantined"}', values: 0x9 1x30}
      - {series: 'muster_job_nodes{job_id="old",state="quarantined"}', values: 1x40}
      - {series: 'muster_job_nodes{job_id="well",state="quarantined"}', values: 0x40}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname, job_id) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MusterDashboardDown"}', value: 1}
          - {labels: '{alertname="MusterStoreDown"}', value: 1}
          - {labels: '{alertname="MusterJobFailed",job_id="new"}', value: 1}
          - {labels: '{alertname="MusterJobNotRunning",job_id="short"}', value: 1}
          - {labels: '{alertname="MusterJobStalled",job_id="ill"}', value: 1}
          - {labels: '{alertname="MusterStraggler",job_id="ill"}', value: 1}
          - {labels: '{alertname="MusterJobLosingTime",job_id="ill"}', value: 1}
          - {labels: '{alertname="MusterNoRestartLeft",job_id="ill"}', value: 1}
          - {labels: '{alertname="MusterNodeQuarantined",job_id="ill"}', value: 1}
