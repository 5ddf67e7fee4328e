# Whoever reaches the scheduler or a worker can run code there, so only Tidemill's pods and the operator may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tidemill
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: tidemill}
  policyTypes: [Ingress]
  ingress:
    - from:
        # On any port, since the coordinator of each leg listens on a new one.
        - podSelector:
            matchLabels: {dask.org/cluster-name: tidemill}
        - podSelector:
            matchLabels: {app.kubernetes.io/name: tidemill}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
