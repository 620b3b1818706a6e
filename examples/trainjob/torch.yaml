# Two nodes train one model under torchrun, which needs no flags.
#
#   drawbar run examples/trainjob/torch.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: torch
spec:
  runtimeRef:
    name: torch-distributed
  trainer:
    numNodes: 2
    image: registry.example.com/trainjob-example:1
    command: [torchrun, train_torch.py]
