injector:
  enabled: false
server:
  # Its claim, data-vault-0, is on a worker's volume.
  dataStorage:
    size: 2Gi
ui:
  enabled: true
