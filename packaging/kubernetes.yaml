# Three nodes in one namespace. See docs/deploy.md.
apiVersion: v1
kind: Service
metadata:
  name: quorlog
spec:
  selector: { app: quorlog }
  ports: [{ name: client, port: 8124 }]
---
apiVersion: v1
kind: Service
metadata:
  name: quorlog-nodes
spec:
  clusterIP: None
  # No node is ready until the cluster is founded, and founding needs their names.
  publishNotReadyAddresses: true
  selector: { app: quorlog }
  ports: [{ name: client, port: 8124 }, { name: peer, port: 8125 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: quorlog
spec:
  serviceName: quorlog-nodes
  replicas: 3
  # One at a time, the first would wait for ever for the other two.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: quorlog }
  template:
    metadata:
      labels: { app: quorlog }
    spec:
      # They would be variables named QUORLOG_*, which is where the node looks for its settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: quorlog }
      containers:
        - name: quorlog
          image: quorlog:0.2
          args:
            - serve
            - --name=$(POD)
            - --peers=quorlog-0=quorlog-0.quorlog-nodes:8125,quorlog-1=quorlog-1.quorlog-nodes:8125,quorlog-2=quorlog-2.quorlog-nodes:8125
            - --peer-listen=0.0.0.0:8125
            - --advertise=$(POD).quorlog-nodes.$(NAMESPACE).svc:8124
            # Peers speak without TLS, behind the policy below. Clients still need a token.
            - --allow-anonymous
            - --log-format=json
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: QUORLOG_ROOT_TOKEN
              valueFrom: { secretKeyRef: { name: quorlog, key: root-token } }
          ports: [{ name: client, containerPort: 8124 }, { name: peer, containerPort: 8125 }]
          startupProbe:
            httpGet: { path: /livez, port: client }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /livez, port: client }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: client }
            periodSeconds: 2
          resources:
            requests: { cpu: "1", memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts: [{ name: data, mountPath: /var/lib/quorlog }]
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quorlog
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: quorlog }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: quorlog
spec:
  podSelector:
    matchLabels: { app: quorlog }
  ingress:
    - ports: [{ port: client }]
    - ports: [{ port: peer }]
      from:
        - podSelector:
            matchLabels: { app: quorlog }
