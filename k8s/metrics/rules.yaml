groups:
  - name: segserve
    rules:
      - record: segserve:work
        expr: sum(segserve_queued_requests) + sum(segserve_in_flight_requests)
      - alert: SegserveDown
        expr: absent(segserve_replicas_ready > 0)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No gateway has models that answer.}
      - alert: SegserveOverloaded
        expr: >-
          sum(rate(segserve_refusals_total{reason="overloaded"}[5m]))
          / sum(rate(segserve_requests_total{route=~"/v1/.*"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over 5% of requests find the queue full. Raise maxReplicas.}
      - alert: SegserveErrors
        expr: >-
          sum(rate(segserve_requests_total{route=~"/v1/.*", status=~"5.."}[5m]))
          / sum(rate(segserve_requests_total{route=~"/v1/.*"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Over 1% of requests fail.}
      - alert: SegserveSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(segserve_request_seconds_bucket{route="/v1/segment"}[5m]))) > 15
        for: 10m
        labels: {severity: warning}
        annotations: {summary: One segmentation in twenty takes over 15 s.}
