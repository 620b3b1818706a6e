# Training that carries on while Workers come and go. On a cluster, try:
#
#   kubectl scale pytorchjob/elastic --replicas 3
#
# Every change of members starts train.py again, from the checkpoint that rank 0 keeps.
#
#   drawbar run examples/pytorch/elastic.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: elastic
spec:
  nprocPerNode: "1"
  elasticPolicy:
    minReplicas: 2
    maxReplicas: 3
    maxRestarts: 100 # torchrun uses one each time that a peer leaves
    rdzvConf:
      - key: last_call_timeout # how long to wait for more once minReplicas are there; 30 if unset
        value: "5"
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: pytorch
              image: registry.example.com/pytorch-example:1
              command: [torchrun, train.py, --checkpoint, /checkpoints]
              volumeMounts:
                - name: checkpoints
                  mountPath: /checkpoints
          volumes:
            - name: checkpoints
              persistentVolumeClaim:
                claimName: checkpoints # ReadWriteMany, as any Worker may become rank 0
