apiVersion: apps/v1
kind: Deployment
metadata:
  name: balancer
spec:
  # They share nothing: the same file gives each the same hash.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: balancer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: balancer}
    spec:
      # The image stops HAProxy gently, so runs in flight get their ten minutes.
      terminationGracePeriodSeconds: 630
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: haproxy
          image: haproxy:3.2
          ports:
            - {name: proxy, containerPort: 18700}
            - {name: admin, containerPort: 18701}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
          lifecycle:
            preStop:
              sleep: {seconds: 10}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 99
            runAsGroup: 99
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}
      volumes:
        - name: config
          configMap: {name: balancer}
---
# The gateways treat whoever this admits to port 18700 as local.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: balancer
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: balancer}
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
