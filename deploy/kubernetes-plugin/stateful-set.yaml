- op: add
  path: /spec/template/spec/volumes/-
  value: {name: plugins, emptyDir: {sizeLimit: 16Mi}}
- op: add
  path: /spec/template/spec/containers/0/env/-
  value:
    name: PLUGIN_SECRET
    valueFrom:
      secretKeyRef: {name: context-proxy, key: PLUGIN_SECRET}
- op: add
  path: /spec/template/spec/initContainers/0/volumeMounts/-
  value: {name: plugins, mountPath: /plugins, readOnly: true}
# In front of the gateway, so that it has finished when the gateway starts.
- op: add
  path: /spec/template/spec/initContainers/0
  value:
    name: plugin
    image: context-proxy
    args: [plugin, /plugins/context-proxy]
    resources:
      requests: {cpu: 100m, memory: 32Mi}
      limits: {memory: 128Mi}
    securityContext:
      # The gateway loads only a plugin that is root's or its own.
      runAsUser: 1000
      runAsGroup: 1000
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: plugins, mountPath: /plugins}
