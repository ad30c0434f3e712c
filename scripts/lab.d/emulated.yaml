# The patch that lets a node of the real tier keep up although it is emulated.
cluster:
  # The lab has no discovery service to reach.
  discovery:
    enabled: false
  # These two exit if they cannot renew their leases within ten seconds.
  controllerManager:
    extraArgs: &patient
      leader-elect-lease-duration: 40s
      leader-elect-renew-deadline: 35s
      leader-elect-retry-period: 5s
  scheduler:
    extraArgs: *patient
