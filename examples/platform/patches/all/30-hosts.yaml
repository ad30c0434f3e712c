machine:
  network:
    extraHostEntries:
      # The host, as the nodes see it.
      - ip: 10.5.0.1
        aliases: [registry.home.arpa, nas.home.arpa]
