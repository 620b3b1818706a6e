# Two workers train one model through a parameter server; the scheduler introduces them.
# MXNet needs an environment of its own: Python 3.11 at most, mxnet==1.9.1 and numpy==1.23.5.
#
#   drawbar run examples/mxnet/job.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: kubeflow.org/v1
kind: MXJob
metadata:
  name: dist-sync
spec:
  jobMode: MXTrain
  mxReplicaSpecs:
    Scheduler:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: mxnet
              image: registry.example.com/mxnet-example:1
              command: [python, train.py]
    Server:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: mxnet
              image: registry.example.com/mxnet-example:1
              command: [python, train.py]
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: mxnet
              image: registry.example.com/mxnet-example:1
              command: [python, train.py]
