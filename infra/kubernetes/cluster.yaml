# The operator makes the scheduler's pod, its service tidemill-scheduler, and the workers' pods.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: tidemill
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: scheduler
          image: tidemill
          args: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --dashboard-address, "0.0.0.0:8787"]
          env:
            - name: DASK_DISTRIBUTED__SCHEDULER__DASHBOARD__BOKEH_APPLICATION__ALLOW_WEBSOCKET_ORIGIN
              value: '["127.0.0.1:8787", "localhost:8787"]'
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: tidemill, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: worker
          image: tidemill
          # The operator sets DASK_WORKER_NAME and DASK_SCHEDULER_ADDRESS.
          args:
            [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, "0", --no-nanny,
             --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          env:
            - {name: DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED, value: "False"}
          envFrom:
            - secretRef: {name: tidemill-bucket}
          resources:
            # For a GPU, use the cuda image and add `nvidia.com/gpu: 1` to the limits.
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
