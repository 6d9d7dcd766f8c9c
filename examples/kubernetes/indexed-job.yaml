# Four pods, of which pod 0 hosts the embedded master. Make their token first:
#   kubectl create secret generic muster --from-literal=token="$(openssl rand -hex 16)"
apiVersion: v1
kind: Service
metadata: {name: train}  # The Job's name, so that pod 0 is train-0.train.
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 3
  maxFailedIndexes: 0
  podFailurePolicy:
    rules:
      - action: Ignore  # An eviction.
        onPodConditions: [{type: DisruptionTarget}]
      - action: FailJob  # Replace a pod only if it was killed, or has lost pod 0.
        onExitCodes: {operator: NotIn, values: [69, 137, 143]}
  template:
    spec:
      restartPolicy: Never
      subdomain: train
      containers:
        - name: node
          image: your-image  # With muster, PyTorch and train.py.
          command: [muster, run, --nnodes, "4", --nproc-per-node, auto]
          args: [train.py, --checkpoint, /mnt/model.pt, --steps, "300"]
          env:
            - name: MUSTER_TOKEN
              valueFrom: {secretKeyRef: {name: muster, key: token}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: JOB_UID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
          resources: {limits: {nvidia.com/gpu: 8}}
          volumeMounts: [{name: checkpoints, mountPath: /mnt}]
      volumes: [{name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}]
