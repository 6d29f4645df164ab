rule_files: [../k8s/metrics/rules.yaml]
tests:
  - name: a healthy service with a few refusals raises nothing
    interval: 1m
    input_series:
      - {series: segserve_replicas_ready, values: 2x20}
      - {series: 'segserve_requests_total{route="/v1/segment", status="200"}', values: 0+100x20}
      - {series: 'segserve_requests_total{route="/readyz", status="503"}', values: 0+100x20}
      - {series: 'segserve_refusals_total{reason="overloaded"}', values: 0+1x20}
      - {series: 'segserve_queued_requests{lane="bulk"}', values: 3x20}
      - {series: 'segserve_in_flight_requests{lane="bulk"}', values: 2x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
      - expr: segserve:work
        eval_time: 20m
        exp_samples: [{labels: "segserve:work", value: 5}]
  - name: a failing service raises everything
    interval: 1m
    input_series:
      - {series: segserve_replicas_ready, values: 0x20}
      - {series: 'segserve_requests_total{route="/v1/segment", status="200"}', values: 0+80x20}
      - {series: 'segserve_requests_total{route="/v1/segment", status="503"}', values: 0+20x20}
      - {series: 'segserve_refusals_total{reason="overloaded"}', values: 0+10x20}
      - {series: 'segserve_request_seconds_bucket{route="/v1/segment", le="15"}', values: 0+40x20}
      - {series: 'segserve_request_seconds_bucket{route="/v1/segment", le="30"}', values: 0+80x20}
      - {series: 'segserve_request_seconds_bucket{route="/v1/segment", le="+Inf"}', values: 0+80x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SegserveDown"}', value: 1}
          - {labels: '{alertname="SegserveOverloaded"}', value: 1}
          - {labels: '{alertname="SegserveErrors"}', value: 1}
          - {labels: '{alertname="SegserveSlow"}', value: 1}
