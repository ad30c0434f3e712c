# Gives pods the volume "data" of milner-worker-1, as the claim "data". Edit the node, the path and the size to suit.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: data
spec:
  capacity: { storage: 20Gi }
  accessModes: [ReadWriteOnce]
  persistentVolumeReclaimPolicy: Retain
  storageClassName: milner
  local: { path: /var/mnt/data }
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - { key: kubernetes.io/hostname, operator: In, values: [milner-worker-1] }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: milner
  volumeName: data
  resources:
    requests: { storage: 20Gi }
