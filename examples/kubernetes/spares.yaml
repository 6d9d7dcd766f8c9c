# Three pods train, and a fourth stands by. The store is an etcd of your own, so any pod may be lost.
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 3
  maxFailedIndexes: 0
  successPolicy:  # A pod exits with 0 only if the whole job has succeeded.
    rules: [{succeededCount: 1}]
  podFailurePolicy:
    rules:
      - action: Ignore  # An eviction.
        onPodConditions: [{type: DisruptionTarget}]
      - action: FailJob  # Replace a pod only if it was killed, or has lost etcd.
        onExitCodes: {operator: NotIn, values: [69, 137, 143]}
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: node
          image: your-image  # With muster, PyTorch and train.py.
          command: [muster, run, --nnodes, "3", --nproc-per-node, auto]
          args: [train.py, --checkpoint, /mnt/model.pt, --steps, "300"]
          env:
            - name: MUSTER_MASTER
              value: etcd://etcd:2379
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: JOB_UID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
          resources: {limits: {nvidia.com/gpu: 8}}
          volumeMounts: [{name: checkpoints, mountPath: /mnt}]
      volumes: [{name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}]
