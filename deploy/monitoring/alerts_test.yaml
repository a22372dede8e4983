# In each test, cluster a has the fault and cluster b is healthy. The label region stands for any other external label.
rule_files: [alerts.yaml]
tests:
- name: one cluster disappears, and the other replaces its pod
  interval: 1m
  input_series:
  - {series: 'countersign_can_approve{cluster="a", region="eu", pod="p"}', values: 1x9 stale}
  - {series: 'countersign_can_approve{cluster="b", region="eu", pod="p", node="n1"}', values: 1x9 stale}
  - {series: 'countersign_can_approve{cluster="b", region="eu", pod="q", node="n2"}', values: _x10 1x60}
  alert_rule_test:
  - {alertname: CountersignAbsent, eval_time: 15m, exp_alerts: []}
  - alertname: CountersignAbsent
    eval_time: 25m
    exp_alerts:
    - exp_labels: {cluster: a, region: eu, severity: critical}
      exp_annotations:
        summary: No Countersign worker is scraped, so CSRs may not be approved.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignabsent
- name: no cluster was ever scraped
  interval: 1m
  input_series: []
  alert_rule_test:
  - alertname: CountersignAbsent
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No Countersign worker is scraped, so CSRs may not be approved.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignabsent
- name: each cause of stopped approvals
  interval: 1m
  input_series:
  - {series: 'countersign_can_approve{cluster="a", region="eu", pod="p"}', values: 1x4 0x20}
  - {series: 'countersign_can_approve{cluster="b", region="eu", pod="p"}', values: 1x4 0 1x20}
  - {series: 'countersign_record_writable{cluster="a", region="eu", pod="p"}', values: 1x4 0x20}
  - {series: 'countersign_record_writable{cluster="b", region="eu", pod="p"}', values: 1x4 0 1x20}
  - {series: 'countersign_publishing{cluster="a", region="eu", pod="p"}', values: 1x4 0x20}
  - {series: 'countersign_publishing{cluster="b", region="eu", pod="p"}', values: 1x4 0 1x20}
  alert_rule_test:
  - {alertname: CountersignCannotApprove, eval_time: 6m, exp_alerts: []}
  - alertname: CountersignCannotApprove
    eval_time: 10m
    exp_alerts:
    - exp_labels: {cluster: a, region: eu, pod: p, cause: APIServer, severity: critical}
      exp_annotations:
        summary: p cannot approve CSRs (APIServer). Its /readyz has the error.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersigncannotapprove
    - exp_labels: {cluster: a, region: eu, pod: p, cause: Record, severity: critical}
      exp_annotations:
        summary: p cannot approve CSRs (Record). Its /readyz has the error.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersigncannotapprove
    - exp_labels: {cluster: a, region: eu, pod: p, cause: Publisher, severity: critical}
      exp_annotations:
        summary: p cannot approve CSRs (Publisher). Its /readyz has the error.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersigncannotapprove
- name: a signer fails, and a node leaves before its verification
  interval: 1m
  input_series:
  - {series: 'countersign_failures_total{cluster="a", region="eu", pod="p", reason="NeverIssued"}', values: 0x9 1x60}
  - {series: 'countersign_failures_total{cluster="b", region="eu", pod="p", reason="NeverIssued"}', values: 0x70}
  - {series: 'countersign_failures_total{cluster="b", region="eu", pod="p", reason="NotAnswering"}', values: 0x9 1x60}
  alert_rule_test:
  - {alertname: CountersignApprovedNotIssued, eval_time: 5m, exp_alerts: []}
  - alertname: CountersignApprovedNotIssued
    eval_time: 15m
    exp_alerts:
    - exp_labels: {cluster: a, region: eu, reason: NeverIssued, severity: critical}
      exp_annotations:
        summary: An approved CSR got no certificate (NeverIssued). Run countersign status.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignapprovednotissued
  - {alertname: CountersignApprovedNotIssued, eval_time: 50m, exp_alerts: []}
- name: a hold is overruled
  interval: 1m
  input_series:
  - {series: 'countersign_overruled_total{cluster="a", region="eu", pod="p"}', values: 0x9 1x60}
  - {series: 'countersign_overruled_total{cluster="b", region="eu", pod="p"}', values: 3x70}
  alert_rule_test:
  - {alertname: CountersignHoldOverruled, eval_time: 5m, exp_alerts: []}
  - alertname: CountersignHoldOverruled
    eval_time: 15m
    exp_alerts:
    - exp_labels: {cluster: a, region: eu, severity: critical}
      exp_annotations:
        summary: Another approver approved a held CSR. Run countersign audit --type approved --since 1h.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignholdoverruled
  - {alertname: CountersignHoldOverruled, eval_time: 50m, exp_alerts: []}
- name: two replicas report one held CSR
  interval: 1m
  input_series:
  - {series: 'countersign_holder_wait_seconds{cluster="a", region="eu", pod="p", holder="node/w-1"}', values: 600+60x60}
  - {series: 'countersign_holder_wait_seconds{cluster="a", region="eu", pod="q", holder="node/w-1"}', values: 600+60x60}
  - {series: 'countersign_holder_wait_seconds{cluster="b", region="eu", pod="p", holder="node/w-1"}', values: 600+60x15 stale}
  alert_rule_test:
  - {alertname: CountersignRequestHeld, eval_time: 20m, exp_alerts: []}
  - alertname: CountersignRequestHeld
    eval_time: 30m
    exp_alerts:
    - exp_labels: {cluster: a, region: eu, holder: node/w-1, severity: warning}
      exp_annotations:
        summary: node/w-1 has waited over 30 minutes for a certificate. Run countersign status.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignrequestheld
- name: certificate problems, and node churn
  interval: 1m
  input_series:
  - {series: 'countersign_certificate_problems{cluster="a", region="eu", pod="p", problem="Unrecorded"}', values: 1x60}
  - {series: 'countersign_certificate_problems{cluster="a", region="eu", pod="q", problem="Unrecorded"}', values: 1x60}
  - {series: 'countersign_certificate_problems{cluster="a", region="eu", pod="p", problem="Expired"}', values: 1x60}
  - {series: 'countersign_certificate_problems{cluster="a", region="eu", pod="p", problem="NodeGoneInUse"}', values: 1x60}
  - {series: 'countersign_certificate_problems{cluster="a", region="eu", pod="p", problem="UntrustedIssuer"}', values: 1x60}
  - {series: 'countersign_certificate_problems{cluster="b", region="eu", pod="p", problem="Overruled"}', values: 1x60}
  - {series: 'countersign_certificate_problems{cluster="a", region="eu", pod="p", problem="SelfSigned"}', values: 2x60}
  - {series: 'countersign_certificate_problems{cluster="b", region="eu", pod="p", problem="Unrecorded"}', values: 0x60}
  - {series: 'countersign_certificate_problems{cluster="b", region="eu", pod="p", problem="NoCertificate"}', values: 1x4 0x55}
  - {series: 'countersign_certificate_problems{cluster="b", region="eu", pod="p", problem="NodeGone"}', values: 0+1x60}
  - {series: 'countersign_certificate_problems{cluster="b", region="eu", pod="p", problem="Unreachable"}', values: 1x60}
  alert_rule_test:
  - {alertname: CountersignCertificateProblem, eval_time: 10m, exp_alerts: []}
  - alertname: CountersignCertificateProblem
    eval_time: 40m
    exp_alerts:
    - exp_labels: {cluster: a, region: eu, problem: Unrecorded, severity: critical}
      exp_annotations:
        summary: 'Certificates with the problem Unrecorded: 1. Run countersign certs --problem Unrecorded.'
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersigncertificateproblem
    - exp_labels: {cluster: a, region: eu, problem: Expired, severity: critical}
      exp_annotations:
        summary: 'Certificates with the problem Expired: 1. Run countersign certs --problem Expired.'
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersigncertificateproblem
    - exp_labels: {cluster: a, region: eu, problem: NodeGoneInUse, severity: critical}
      exp_annotations:
        summary: 'Certificates with the problem NodeGoneInUse: 1. Run countersign certs --problem NodeGoneInUse.'
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersigncertificateproblem
    - exp_labels: {cluster: a, region: eu, problem: UntrustedIssuer, severity: critical}
      exp_annotations:
        summary: 'Certificates with the problem UntrustedIssuer: 1. Run countersign certs --problem UntrustedIssuer.'
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersigncertificateproblem
    - exp_labels: {cluster: a, region: eu, problem: SelfSigned, severity: warning}
      exp_annotations:
        summary: 'Certificates with the problem SelfSigned: 2. Run countersign certs --problem SelfSigned.'
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersigncertificateproblem
- name: a record is nearly full, and a peer is unreachable
  interval: 1m
  input_series:
  - {series: 'countersign_record_bytes{cluster="a", region="eu", pod="p"}', values: 70x9 90x60}
  - {series: 'countersign_record_limit_bytes{cluster="a", region="eu", pod="p"}', values: 100x70}
  - {series: 'countersign_peer_up{cluster="a", region="eu", pod="p", node="cp-2", address="192.0.2.2:4764"}', values: 1x9 0x60}
  - {series: 'countersign_record_bytes{cluster="b", region="eu", pod="p"}', values: 90x70}
  - {series: 'countersign_record_limit_bytes{cluster="b", region="eu", pod="p"}', values: 0x70}
  - {series: 'countersign_peer_up{cluster="b", region="eu", pod="p", node="cp-2", address="192.0.2.2:4764"}', values: 1x70}
  alert_rule_test:
  - {alertname: CountersignRecordAtRisk, eval_time: 20m, exp_alerts: []}
  - alertname: CountersignRecordAtRisk
    eval_time: 30m
    exp_alerts:
    - exp_labels: {cluster: a, region: eu, pod: p, cause: NearlyFull, severity: warning}
      exp_annotations:
        summary: p has used over 80% of the record's size limit.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignrecordatrisk
    - exp_labels: {cluster: a, region: eu, pod: p, node: cp-2, address: '192.0.2.2:4764', cause: PeerUnreachable, severity: warning}
      exp_annotations:
        summary: p cannot replicate the record from cp-2 at 192.0.2.2:4764.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignrecordatrisk
- name: a new gap, and an old gap that a new pod reports
  interval: 5m
  input_series:
  - {series: 'countersign_record_gaps{cluster="a", region="eu", pod="p"}', values: 0x299 1x320}
  - {series: 'countersign_record_gaps{cluster="b", region="eu", pod="p"}', values: 1x299 stale}
  - {series: 'countersign_record_gaps{cluster="b", region="eu", pod="q"}', values: _x300 1x320}
  alert_rule_test:
  - {alertname: CountersignRecordGap, eval_time: 1490m, exp_alerts: []}
  - alertname: CountersignRecordGap
    eval_time: 1520m
    exp_alerts:
    - exp_labels: {cluster: a, region: eu, severity: warning}
      exp_annotations:
        summary: The record has lost outcomes that no replica has. Run countersign audit --type gap.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignrecordgap
  - {alertname: CountersignRecordGap, eval_time: 50h, exp_alerts: []}
- name: an invalid policy
  interval: 1m
  input_series:
  - {series: 'countersign_policy_ok{cluster="a", region="eu", pod="p"}', values: 1x4 0x20}
  - {series: 'countersign_policy_ok{cluster="a", region="eu", pod="q"}', values: 1x4 0x20}
  - {series: 'countersign_policy_ok{cluster="b", region="eu", pod="p"}', values: 1x25}
  alert_rule_test:
  - {alertname: CountersignPolicyBad, eval_time: 5m, exp_alerts: []}
  - alertname: CountersignPolicyBad
    eval_time: 10m
    exp_alerts:
    - exp_labels: {cluster: a, region: eu, severity: warning}
      exp_annotations:
        summary: The policy file is invalid, so the previous policy is active and a restart would fail. Run countersign check.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignpolicybad
- name: each cause of an unavailable webhook
  interval: 1m
  input_series:
  - {series: 'countersign_webhook_registered{cluster="a", region="eu", pod="p"}', values: 1x4 0x20}
  - {series: 'countersign_webhook_certificate_expiry_timestamp_seconds{cluster="a", region="eu", pod="p"}', values: 300x25}
  - {series: 'countersign_webhook_registered{cluster="b", region="eu", pod="p"}', values: 1x25}
  - {series: 'countersign_webhook_certificate_expiry_timestamp_seconds{cluster="b", region="eu", pod="p"}', values: 86400x25}
  alert_rule_test:
  - {alertname: CountersignWebhookDown, eval_time: 8m, exp_alerts: []}
  - alertname: CountersignWebhookDown
    eval_time: 15m
    exp_alerts:
    - exp_labels: {cluster: a, region: eu, pod: p, cause: Unregistered, severity: critical}
      exp_annotations:
        summary: The API server cannot call the webhook in p (Unregistered).
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignwebhookdown
    - exp_labels: {cluster: a, region: eu, pod: p, cause: CertificateExpired, severity: critical}
      exp_annotations:
        summary: The API server cannot call the webhook in p (CertificateExpired).
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignwebhookdown
- name: the sink rejects outcomes
  interval: 1m
  input_series:
  - {series: 'countersign_posting{cluster="a", region="eu", pod="p"}', values: 1x4 0x30}
  - {series: 'countersign_posting{cluster="b", region="eu", pod="p"}', values: 1x35}
  alert_rule_test:
  - {alertname: CountersignPostingFails, eval_time: 10m, exp_alerts: []}
  - alertname: CountersignPostingFails
    eval_time: 20m
    exp_alerts:
    - exp_labels: {cluster: a, region: eu, severity: warning}
      exp_annotations:
        summary: Outcomes are not reaching the HTTP sink. They remain in the record.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignpostingfails
- name: the posting pod disappears
  interval: 1m
  input_series:
  - {series: 'countersign_posting{cluster="a", region="eu", pod="p"}', values: 1x4 stale}
  - {series: 'countersign_posting{cluster="b", region="eu", pod="p"}', values: 1x35}
  alert_rule_test:
  - {alertname: CountersignPostingFails, eval_time: 10m, exp_alerts: []}
  - alertname: CountersignPostingFails
    eval_time: 20m
    exp_alerts:
    - exp_labels: {cluster: a, region: eu, severity: warning}
      exp_annotations:
        summary: Outcomes are not reaching the HTTP sink. They remain in the record.
        runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignpostingfails
