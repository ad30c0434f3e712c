cluster:
  proxy:
    disabled: true
