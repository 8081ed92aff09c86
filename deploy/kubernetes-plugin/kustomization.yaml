# deploy/kubernetes with the gateway plugin. Both Secrets also need the same PLUGIN_SECRET. See docs/plugin.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: openclaw
resources:
  - ../kubernetes
patches:
  - path: stateful-set.yaml
    target: {kind: StatefulSet, name: openclaw}
# The plugin is written by the proxy's own image, so that the two have one version.
replacements:
  - source: {kind: StatefulSet, fieldPath: "spec.template.spec.containers.[name=proxy].image"}
    targets:
      - select: {kind: StatefulSet}
        fieldPaths: ["spec.template.spec.initContainers.[name=plugin].image"]
configMapGenerator:
  - name: context-proxy
    behavior: replace
    files: [proxy.toml]
  - name: gateway
    behavior: replace
    files: [openclaw.json]
