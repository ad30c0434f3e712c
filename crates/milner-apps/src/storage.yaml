# The local-path provisioner, under the names that its own manifest uses. storage.rs fills in the capitals.
apiVersion: v1
kind: Namespace
metadata:
  name: local-path-storage
  labels:
    # Its helper pods mount a folder of the node.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local-path
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: rancher.io/local-path
parameters:
  pathPattern: "{{ .PVC.Namespace }}/{{ .PVC.Name }}/"
reclaimPolicy: Retain
volumeBindingMode: WaitForFirstConsumer
allowedTopologies:
  - matchLabelExpressions:
      - key: kubernetes.io/hostname
        values: NODES
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: local-path-config
  namespace: local-path-storage
data:
  config.json: |
    {"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [FOLDER]}]}
  setup: |
    mkdir -p -m 0777 -- "${VOL_DIR:?}"
  teardown: |
    rm -rf -- "${VOL_DIR:?}"
  helperPod.yaml: |
    apiVersion: v1
    kind: Pod
    metadata:
      name: helper-pod
    spec:
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      containers:
        - name: helper-pod
          image: docker.io/library/busybox:1.37
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: local-path-provisioner-service-account
  namespace: local-path-storage
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: local-path-provisioner-role
  namespace: local-path-storage
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete, get, list, patch, update, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: local-path-provisioner-bind
  namespace: local-path-storage
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: local-path-provisioner-role}
subjects:
  - {kind: ServiceAccount, namespace: local-path-storage, name: local-path-provisioner-service-account}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: local-path-provisioner-role
rules:
  - {apiGroups: [""], resources: [configmaps, nodes, persistentvolumeclaims, pods, pods/log], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [create, delete, get, list, patch, update, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: local-path-provisioner-bind
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: local-path-provisioner-role}
subjects:
  - {kind: ServiceAccount, namespace: local-path-storage, name: local-path-provisioner-service-account}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: local-path-provisioner
  namespace: local-path-storage
spec:
  replicas: 1
  selector:
    matchLabels: {app: local-path-provisioner}
  template:
    metadata:
      labels: {app: local-path-provisioner}
      annotations:
        # A running provisioner is slow to see a new config, so another folder restarts it.
        milner/folder: FOLDER
    spec:
      serviceAccountName: local-path-provisioner-service-account
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      containers:
        - name: local-path-provisioner
          image: docker.io/rancher/local-path-provisioner:v0.0.37
          command: [local-path-provisioner, start, --config, /etc/config/config.json]
          env:
            - {name: POD_NAMESPACE, value: local-path-storage}
            - {name: CONFIG_MOUNT_PATH, value: /etc/config/}
          readinessProbe:
            httpGet: {path: /ready, port: 8080}
            periodSeconds: 2
          volumeMounts:
            - {name: config, mountPath: /etc/config/}
      volumes:
        - name: config
          configMap: {name: local-path-config}
