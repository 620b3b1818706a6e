# The same training under torchrun, which needs no flags: the job sets its PET_ variables.
# `nprocPerNode` is the number of processes in each replica, usually one for each GPU.
#
#   drawbar run examples/pytorch/torchrun.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: torchrun
spec:
  nprocPerNode: "1"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: pytorch
              image: registry.example.com/pytorch-example:1
              command: [torchrun, train.py]
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: pytorch
              image: registry.example.com/pytorch-example:1
              command: [torchrun, train.py]
