# Several gateways, each with its proxy, behind HAProxy. See docs/scaling.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: openclaw
resources:
  - ../kubernetes
  - balancer.yaml
replicas:
  # haproxy.cfg has a server line and a listen section for each.
  - {name: openclaw, count: 2}
configMapGenerator:
  - name: balancer
    files: [haproxy.cfg, accounts.map]
patches:
  # The app keeps dialling the same name, which is now the balancer.
  - target: {kind: Service, name: openclaw}
    patch: |
      - {op: replace, path: /spec/selector, value: {app.kubernetes.io/name: balancer}}
  # Only the balancer reaches the proxies.
  - target: {kind: NetworkPolicy, name: openclaw}
    patch: |
      - op: replace
        path: /spec/ingress/0/from
        value:
          - podSelector:
              matchLabels: {app.kubernetes.io/name: balancer}
