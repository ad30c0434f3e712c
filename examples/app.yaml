# A web page that notes each start of its pod in a file on a claim. It needs [storage] in the config.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: guestbook
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: guestbook
spec:
  selector:
    matchLabels: {app: guestbook}
  template:
    metadata:
      labels: {app: guestbook}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: busybox:1.37
          command: [sh, -c]
          args: ['echo "Started at $(date -u +%T)" >>/data/index.html && sync && exec httpd -f -p 8080 -h /data']
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 2
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: guestbook}
---
apiVersion: v1
kind: Service
metadata:
  name: guestbook
spec:
  selector: {app: guestbook}
  ports:
    - {port: 80, targetPort: 8080}
