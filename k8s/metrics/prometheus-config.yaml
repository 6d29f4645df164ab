global: {scrape_interval: 5s, evaluation_interval: 5s}
rule_files: [rules.yaml]
scrape_configs:
  - job_name: segserve
    dns_sd_configs:
      - {names: [segserve-gateways], type: A, port: 8000, refresh_interval: 10s}
