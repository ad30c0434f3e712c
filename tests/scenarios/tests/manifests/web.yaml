# Adds its pod's name to a file on a claim, and serves that file on port 30080 of every node.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: site}
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Mi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: busybox:1.37
          command: [sh, -c, "hostname >>/site/pods && exec httpd -f -p 8080 -h /site"]
          volumeMounts: [{name: site, mountPath: /site}]
      volumes: [{name: site, persistentVolumeClaim: {claimName: site}}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{port: 8080, nodePort: 30080}]
