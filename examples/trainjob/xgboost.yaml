# Three nodes grow one forest, each from its own rows.
#
#   drawbar run examples/trainjob/xgboost.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: xgboost
spec:
  runtimeRef:
    name: xgboost-distributed
  trainer:
    numNodes: 3
    image: registry.example.com/trainjob-example:1
    command: [python, train_xgboost.py]
