# ratezoned as a sidecar, for Kubernetes 1.29 or later. Each pod has limits of its own.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ratezone
data:
  ratezone.toml: |
    [zones.api]
    rate = "100/s"

    [zones.exports]
    rate = "5/hour"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  selector:
    matchLabels: { app: app }
  template:
    metadata:
      labels: { app: app }
    spec:
      securityContext:
        runAsNonRoot: true
        # Every container joins this group, and files in the volumes belong to it.
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: ratezone
          image: ratezone:0.1.0
          # A sidecar: it is ready before the application starts, and stops after it.
          restartPolicy: Always
          args: [--config, /etc/ratezone/ratezone.toml, --watch-config]
          # Status 1 is a daemon that decides and has a problem, such as a damaged snapshot or a
          # refused ConfigMap. A restart mends neither, and could not start with the new zones.
          startupProbe:
            exec:
              command: [sh, -c, "ratectl health || [ $? -eq 1 ]"]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec:
              command: [sh, -c, "ratectl health || [ $? -eq 1 ]"]
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: { cpu: 10m, memory: 64Mi }
            # The zones count here, since this container creates them.
            limits: { memory: 192Mi }
          securityContext:
            runAsUser: 10001
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: ratezone-run, mountPath: /run/ratezone }
            - { name: ratezone-state, mountPath: /var/lib/ratezone }
            # Not with subPath, which never sees an update.
            - { name: ratezone-config, mountPath: /etc/ratezone, readOnly: true }
      containers:
        - name: app
          image: your-application
          env:
            - { name: RATEZONE_WAIT, value: 30s }
          securityContext:
            runAsUser: 1000
            runAsGroup: 1000
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: ratezone-run, mountPath: /run/ratezone }
      volumes:
        # Room for every zone, and for the old and the new table of any that is being resized.
        - name: ratezone-run
          emptyDir: { medium: Memory, sizeLimit: 64Mi }
        - name: ratezone-state
          emptyDir: {}
        - name: ratezone-config
          configMap: { name: ratezone }
