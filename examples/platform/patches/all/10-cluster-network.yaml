cluster:
  network:
    cni:
      name: none
  # Nodes find each other through the VIP and Kubernetes, so nothing is sent to discovery.talos.dev.
  # The other control planes then join only once the first one's API server is up.
  discovery:
    enabled: false
machine:
  features:
    # Cilium reaches the API server at localhost:7445, before any Service works.
    kubePrism:
      enabled: true
      port: 7445
    hostDNS:
      enabled: true
      # Cilium's BPF masquerading drops the queries that CoreDNS would forward.
      forwardKubeDNSToHost: false
