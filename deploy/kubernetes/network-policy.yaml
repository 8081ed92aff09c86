# The gateway treats whoever this admits to the proxy's port as local.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: openclaw
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: openclaw}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: web-app}
          podSelector:
            matchLabels: {app.kubernetes.io/name: web-app}
      ports:
        - {protocol: TCP, port: 18700}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
          podSelector:
            matchLabels: {app.kubernetes.io/name: prometheus}
      ports:
        - {protocol: TCP, port: 18701}
