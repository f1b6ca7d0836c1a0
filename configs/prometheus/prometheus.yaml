global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yaml]

scrape_configs:
  # One target is enough: any gateway answers for every replica. More would count everything twice.
  - job_name: warmfront
    authorization: {credentials_file: warmfront.key}  # holds the read-only key
    static_configs:
      - targets: ["127.0.0.1:8000"]
