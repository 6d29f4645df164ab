# Feeds segserve_work to the HPA: a small Prometheus, and prometheus-adapter. A cluster has room for only one provider
# of external metrics; if yours has one, give it rules.yaml and the rule in adapter-config.yaml instead.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: segserve
resources: [prometheus.yaml, adapter.yaml]
components: [../restricted]
configMapGenerator:
  - {name: segserve-prometheus, files: [prometheus-config.yaml, rules.yaml]}
  - {name: segserve-adapter, files: [adapter-config.yaml]}
  - name: segserve-dashboard
    files: [segserve.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
