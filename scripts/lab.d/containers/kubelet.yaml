apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: /etc/kubernetes/manifests
volumePluginDir: /var/lib/kubelet/volume-plugins
authentication:
  x509:
    clientCAFile: /etc/kubernetes/ca.crt
clusterDomain: cluster.local
clusterDNS: [10.96.0.10]
nodeStatusUpdateFrequency: 2s

# The kernel and its cgroups are the machine's.
protectKernelDefaults: true
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
failSwapOn: false

# So are the disk and the memory, and a deleted image could not be pulled again.
evictionHard:
  nodefs.available: 0%
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
