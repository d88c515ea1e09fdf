# One run from four pods. Set the image, the server and the load; give each run another name.
# The claim must be ReadWriteMany: the pods keep in step through it, and leave their archives on it.
apiVersion: batch/v1
kind: Job
metadata:
  name: bench-serving
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A shard is never run again, and one that fails leaves the others to seal what they measured.
  backoffLimitPerIndex: 0
  activeDeadlineSeconds: 7200
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {}
          matchLabelKeys: [batch.kubernetes.io/job-name]
      containers:
        - name: shard
          image: registry.example.com/bench-serving:0.1.0
          args:
            - run
            - --base-url=http://llm:8000
            - --concurrency=1024,4096
            - --max-seconds=2m
            - --shard=auto
            # Pods may be slow to be scheduled and to pull the image.
            - --shard-wait=10m
            - --sync=/results/$(JOB_NAME)/sync-$(JOB_UID)
            - --out=/results/$(JOB_NAME)
            - --threads=8
          env:
            # As spec.completions. Kubernetes tells a pod only its index.
            - name: JOB_COMPLETIONS
              value: "4"
            - name: JOB_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/job-name']
            - name: JOB_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
          # No limit on CPU: throttling would show as the server's latency.
          resources:
            requests:
              cpu: "8"
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: results
              mountPath: /results
      volumes:
        - name: results
          persistentVolumeClaim:
            claimName: bench-serving-results
