apiVersion: apps/v1
kind: Deployment
metadata:
  name: foundation
  labels:
    app.kubernetes.io/name: foundation
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: foundation
  template:
    metadata:
      labels:
        app.kubernetes.io/name: foundation
    spec:
      # Covers the 5 s pause below and the 10 s drain.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: foundation
      containers:
        - name: foundation
          image: foundation
          ports:
            - name: http
              containerPort: 8787
          envFrom:
            - configMapRef:
                name: foundation
            - secretRef:
                name: foundation
          # Named, so that a pod without them fails rather than make its own database or key.
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: foundation
                  key: DATABASE_URL
            - name: FOUNDATION_ADMIN_KEY
              valueFrom:
                secretKeyRef:
                  name: foundation
                  key: FOUNDATION_ADMIN_KEY
          startupProbe:
            httpGet:
              path: /live
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          # Not /ready: restarting a pod does not mend the database.
          livenessProbe:
            httpGet:
              path: /live
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet:
              path: /ready
              port: http
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 3
          lifecycle:
            # Requests keep arriving until every proxy has dropped this pod.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests:
              cpu: 500m
              memory: 1536Mi
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: state
              mountPath: /var/lib/foundation
            - name: cache
              mountPath: /var/cache/foundation
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: state
          emptyDir: {}
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
