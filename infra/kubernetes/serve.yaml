# `tidemill serve`, which follows the live version in the bucket. Clients send the token of the secret tidemill-token.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidemill-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: tidemill-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tidemill-serve}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: serve
          image: tidemill
          args: [tidemill, serve, /project/model.toml, --host, 0.0.0.0, --port, "8000", --poll, "2", --wait]
          envFrom:
            - secretRef: {name: tidemill-bucket}
            - secretRef: {name: tidemill-token}
          ports:
            - {name: http, containerPort: 8000, protocol: TCP}
          readinessProbe:
            httpGet: {port: http, path: /health}
          lifecycle:
            # The service sends a pod requests for a moment after it is told to stop.
            preStop:
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: config, mountPath: /project/model.toml, subPath: model.toml}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
      volumes:
        - name: config
          configMap: {name: tidemill}
---
apiVersion: v1
kind: Service
metadata:
  name: tidemill-serve
spec:
  type: ClusterIP
  selector: {app.kubernetes.io/name: tidemill-serve}
  ports:
    - {name: http, port: 8000, targetPort: http, protocol: TCP}
