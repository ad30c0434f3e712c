# The patch that makes a node of the real tier pull every image from the lab's registry.
apiVersion: v1alpha1
kind: RegistryMirrorConfig
name: "*"
endpoints:
  - url: http://registry.lab:5000
skipFallback: true
