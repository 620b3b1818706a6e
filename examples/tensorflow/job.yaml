# Two workers train one model under MultiWorkerMirroredStrategy.
#
#   drawbar run examples/tensorflow/job.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: mirrored
spec:
  tfReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: tensorflow
              image: registry.example.com/tensorflow-example:1
              command: [python, train.py]
