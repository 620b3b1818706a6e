# The Chief hands training steps to two Workers, and the model lives on the PS.
# Workers and PS are servers that never exit, so the job does not wait for them and removes them.
#
#   drawbar run examples/tensorflow/parameter-server.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: ps
  annotations:
    drawbar/finish-grace: 0s
spec:
  runPolicy:
    cleanPodPolicy: Running
  tfReplicaSpecs:
    Chief:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: tensorflow
              image: registry.example.com/tensorflow-example:1
              command: [python, parameter_server.py]
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: tensorflow
              image: registry.example.com/tensorflow-example:1
              command: [python, parameter_server.py]
    PS:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: tensorflow
              image: registry.example.com/tensorflow-example:1
              command: [python, parameter_server.py]
