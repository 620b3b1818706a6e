# Two processes train one model on a batch that is sharded between them.
#
#   drawbar run examples/trainjob/jax.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: jax
spec:
  runtimeRef:
    name: jax-distributed
  trainer:
    numNodes: 2
    image: registry.example.com/trainjob-example:1
    command: [python, train_jax.py]
