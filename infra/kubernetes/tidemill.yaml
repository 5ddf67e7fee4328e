# `tidemill up` with its own Prefect server, which listens on the pod's loopback: `kubectl port-forward` reaches it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidemill
spec:
  replicas: 1
  # Two at once would share one history.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: tidemill}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tidemill}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: tidemill
          image: tidemill
          args: [tidemill, up, /project/model.toml, --port, "4200"]
          env:
            - {name: TIDEMILL_HOME, value: /project/home}
            - {name: DASK_DISTRIBUTED__DASHBOARD__LINK, value: "http://127.0.0.1:8787/status"}
          envFrom:
            - secretRef: {name: tidemill-bucket}
          volumeMounts:
            - {name: project, mountPath: /project}
            - {name: config, mountPath: /project/model.toml, subPath: model.toml}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
      volumes:
        - name: project
          persistentVolumeClaim: {claimName: tidemill}
        - name: config
          configMap: {name: tidemill}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tidemill
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
