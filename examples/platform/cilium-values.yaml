ipam:
  mode: kubernetes
kubeProxyReplacement: true
# KubePrism.
k8sServiceHost: localhost
k8sServicePort: 7445
# Talos has mounted the cgroups already.
cgroup:
  autoMount:
    enabled: false
  hostRoot: /sys/fs/cgroup
# The chart's defaults without SYS_MODULE, which Talos gives to no pod.
securityContext:
  capabilities:
    ciliumAgent: [CHOWN, KILL, NET_ADMIN, NET_RAW, IPC_LOCK, SYS_ADMIN, SYS_RESOURCE, DAC_OVERRIDE, FOWNER, SETGID, SETUID]
    cleanCiliumState: [NET_ADMIN, SYS_ADMIN, SYS_RESOURCE]
