apiVersion: 1
providers:
  - name: dialwatch
    type: file
    options:
      path: /etc/grafana/dashboards
