# The app dials ws://openclaw.openclaw:18700. Keep it a ClusterIP: traffic through a NodePort or an
# ingress controller can arrive from an address in gateway.local_peers.
apiVersion: v1
kind: Service
metadata:
  name: openclaw
spec:
  type: ClusterIP
  selector: {app.kubernetes.io/name: openclaw}
  ports:
    - {name: proxy, port: 18700, targetPort: proxy}
---
apiVersion: v1
kind: Service
metadata:
  name: context-proxy
  labels: {app.kubernetes.io/name: context-proxy}
spec:
  clusterIP: None
  # Keeps a draining pod in Prometheus's sight.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: openclaw}
  ports:
    - {name: admin, port: 18701, targetPort: admin}
