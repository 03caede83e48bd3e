apiVersion: v1
kind: Service
metadata:
  name: foundation
  labels:
    app.kubernetes.io/name: foundation
spec:
  selector:
    app.kubernetes.io/name: foundation
  ports:
    - name: http
      port: 8787
      targetPort: http
