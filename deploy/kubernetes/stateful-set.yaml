apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: openclaw
spec:
  # Each gateway keeps its own conversations, so more than one needs ../scaled.
  replicas: 1
  serviceName: context-proxy
  selector:
    matchLabels: {app.kubernetes.io/name: openclaw}
  template:
    metadata:
      labels: {app.kubernetes.io/name: openclaw}
    spec:
      # One after another: preStop 10 s, the proxy's drain 610 s, the gateway's own 330 s.
      terminationGracePeriodSeconds: 960
      automountServiceAccountToken: false
      # A Service named openclaw would set OPENCLAW_* variables in the gateway.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}

      initContainers:
        # A native sidecar: it starts before the proxy, and gets SIGTERM only after the proxy has exited.
        - name: gateway
          restartPolicy: Always
          image: ghcr.io/openclaw/openclaw:2026.9.6
          # Discord, Slack and most other channels are separate packages. With read-only settings the gateway
          # installs none, so each is installed once against settings that are then thrown away.
          args:
            - sh
            - -ec
            - |
              for spec in ${GATEWAY_PLUGINS:-}; do
                grep -sqxF "$spec" "$HOME/installed-plugins" && continue
                OPENCLAW_CONFIG_READONLY=0 OPENCLAW_CONFIG_PATH=/tmp/install.json \
                  node openclaw.mjs plugins install "$spec" --force --accept-capabilities
                echo "$spec" >>"$HOME/installed-plugins"
              done
              exec node openclaw.mjs gateway --bind loopback --port 18789
          env:
            - {name: OPENCLAW_CONFIG_PATH, value: /etc/openclaw/openclaw.json}
            - {name: OPENCLAW_CONFIG_READONLY, value: "1"}
            # Without this it keeps media beside its configuration, which is read-only.
            - {name: OPENCLAW_STATE_DIR, value: /home/node/.openclaw}
          envFrom:
            - secretRef: {name: gateway}
          # The kubelet's httpGet cannot reach a port on the pod's loopback.
          startupProbe:
            exec:
              command:
                - node
                - -e
                - fetch('http://127.0.0.1:18789/startupz').then(r => r.json()).then(s => process.exit(Number(!s.ok)))
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec:
              command:
                - node
                - -e
                - fetch('http://127.0.0.1:18789/healthz').then(r => r.json()).then(s => process.exit(Number(!s.ok)))
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          resources:
            requests: {cpu: 500m, memory: 1536Mi}
            limits: {memory: 4Gi}
          securityContext:
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The gateway wants a regular file, and without subPath this is a symbolic link.
            - {name: gateway-config, mountPath: /etc/openclaw/openclaw.json, subPath: openclaw.json, readOnly: true}
            - {name: home, mountPath: /home/node}
            - {name: tmp, mountPath: /tmp}

      containers:
        - name: proxy
          image: context-proxy
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: {name: context-proxy, key: DATABASE_URL}
          ports:
            - {name: proxy, containerPort: 18700}
            - {name: admin, containerPort: 18701}
          startupProbe:
            httpGet: {path: /livez, port: admin}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM closes the listener at once, so the Service must have dropped the pod by then.
            preStop:
              sleep: {seconds: 10}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: proxy-config, mountPath: /etc/context-proxy, readOnly: true}

      volumes:
        - name: proxy-config
          configMap: {name: context-proxy}
        - name: gateway-config
          configMap: {name: gateway}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}

  volumeClaimTemplates:
    - metadata:
        name: home
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
