machine:
  kernel:
    modules:
      - name: nbd
        parameters: [nbds_max=32]
      - name: nvme_tcp
