apiVersion: 1
providers:
  - name: reroll
    type: file
    # The folder above this one is mounted here.
    options: {path: /etc/grafana/provisioning}
