externalRules:
  - seriesQuery: segserve:work
    resources: {namespaced: false}
    name: {matches: .*, as: segserve_work}
    metricsQuery: avg(avg_over_time(segserve:work[15s]))
